# Generated from the models by `make schemas`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: grids.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: Grid
    plural: grids
    singular: grid
    categories:
    - sublet
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Capacity
      type: number
      jsonPath: .status.capacity.cpu
      description: In cores.
    - name: Reserved
      type: number
      jsonPath: .status.reserved.cpu
      description: In cores.
    - name: Held
      type: number
      jsonPath: .status.held.cpu
      description: In cores.
    - name: Waiting
      type: integer
      jsonPath: .status.waiting
    - name: Accepted
      type: string
      jsonPath: .status.conditions[?(@.type=="Accepted")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A set of nodes and the capacity that its tenants share.
        properties:
          spec:
            properties:
              capacity:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                  minimum: 0
                  not:
                    maximum: 0
                    exclusiveMaximum: true
                    maxLength: 0
                description: 'The resources that the tenants share. The default and the limit is what the nodes
                  have free for

                  workers.'
                type: object
              grace:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: How long a borrowed worker has between its notice and its eviction. The default is
                  180.
              killAfter:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: 'The time from SIGTERM to SIGKILL when a notice expires. An idle worker gets its pod''s
                  own grace

                  period. The default is 30.'
              nodeSelector:
                additionalProperties:
                  type: string
                description: 'The labels that a node needs to belong to this grid. A node belongs to the first grid
                  that selects

                  it.'
                type: object
              flavors:
                description: The kinds of node, for amounts such as `nvidia.com/gpu@a100`. A node has the first
                  that selects it.
                items:
                  properties:
                    name:
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    nodeSelector:
                      additionalProperties:
                        type: string
                      description: The labels that a node needs to have this flavor.
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a.name == b.name))
                  message: names a flavor twice
              elastic:
                description: 'Whether a node autoscaler adds nodes for pending pods. Sublet then hands out the whole
                  `capacity`, and

                  leaves the choice of nodes to Kubernetes'' scheduler. The default is false.'
                type: boolean
              paused:
                description: Whether all pools of the grid are paused. No capacity is reclaimed while they are.
                  The default is false.
                type: boolean
              sourcesUseOwnIdentity:
                description: 'Whether the sources of this grid''s pools may use the credentials that Sublet itself
                  holds, such as its

                  Kafka login or its cloud role. Every author of a Pool can then read what Sublet can. The default
                  is false.'
                type: boolean
              balance:
                properties:
                  lowThresholds:
                    additionalProperties:
                      maximum: 100
                      minimum: 0
                      type: number
                    description: Percentages of allocatable cpu, memory or pods. A node at or below all of them
                      can receive pods.
                    type: object
                  highThresholds:
                    additionalProperties:
                      maximum: 100
                      minimum: 0
                      type: number
                    description: Percentages of allocatable. Pods are moved off a node that is above any of them.
                    type: object
                  prodLowThresholds:
                    additionalProperties:
                      maximum: 100
                      minimum: 0
                      type: number
                    description: Like `lowThresholds`, but counting only prod pods. A node at or below all of them
                      can receive those.
                    type: object
                  prodHighThresholds:
                    additionalProperties:
                      maximum: 100
                      minimum: 0
                      type: number
                    description: Like `highThresholds`, but counting only prod pods. They are moved off a node above
                      any of these.
                    type: object
                  useDeviationThresholds:
                    description: Whether the thresholds are percentage points below and above the mean of the grid's
                      nodes. The default is false.
                    type: boolean
                  samples:
                    description: How many consecutive readings must be above a threshold before pods are moved.
                      The default is 5.
                    maximum: 2147483648
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                  interval:
                    x-kubernetes-preserve-unknown-fields: true
                    pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                    minimum: 0
                    not:
                      maximum: 0
                      exclusiveMaximum: true
                      maxLength: 0
                    description: The minimum time between two rounds of evictions. The default is 30.
                  maxEvictionsPerNode:
                    description: The most evictions from one node in a round, counting those that are still in progress.
                      The default is 2.
                    maximum: 2147483648
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                  maxEvictionsPerWorkload:
                    maximum: 2147483648
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: 'The most evictions from one workload in five minutes. The default is a tenth of
                      its pods and at least

                      2, but 1 for a workload of two pods.'
                  prodSelector:
                    additionalProperties:
                      type: string
                    description: The labels that mark a pod as prod. So do Koordinator's prod class and a priority
                      of 9000 to 9999.
                    type: object
                  excludedNamespaces:
                    description: Pods in these namespaces are never moved.
                    items:
                      maxLength: 253
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    type: array
                type: object
                description: Turns on rebalancing, which moves pods off overloaded nodes according to their measured
                  usage.
            type: object
            anyOf:
            - required:
              - capacity
              properties:
                capacity:
                  minProperties: 1
            - not:
                required:
                - elastic
                properties:
                  elastic:
                    enum:
                    - true
          status:
            properties:
              conditions:
                items:
                  properties:
                    type:
                      description: '`Accepted`: this generation of the object is in force. `Available`: Sublet is
                        making decisions; during

                        an outage this is false, and the following conditions are unknown. `Satisfied`: the Pool
                        has all the

                        workers that it wants. `PodsHealthy`: none of the Pool''s pods is rejected or unable to
                        run; otherwise the

                        reason is Kubernetes'' own. `DemandKnown`: the Pool''s `queue-depth` events still arrive,
                        and all its tasks

                        are accounted for. `SoleOwner`: no other controller sets the replicas of the Pool''s Deployment.

                        `ReservationCovered`: the Tenant''s whole reservation is in force. `PromiseKept`: the Tenant
                        has not waited

                        longer than promised for reserved capacity. `EventsCurrent`: Sublet keeps up with the Tenant''s
                        events;

                        otherwise the reason is `Backlog`, `OpenTransaction` or `TopicFault`. `ReservedAsWritten`
                        is present, and

                        false, only while the Tenant''s `cores` overrides a different `reserved.cpu`. `Balanced`:
                        no node of the

                        Grid is overloaded. `Sized`: the Headroom''s placeholders fit on a node. `Warm`: all its
                        spare nodes are

                        up. `EnoughPodSlots`: its nodes do not reach their pod limit long before they run out of
                        cores.'
                      enum:
                      - Accepted
                      - Available
                      - Satisfied
                      - PodsHealthy
                      - DemandKnown
                      - ReservationCovered
                      - PromiseKept
                      - EventsCurrent
                      - ReservedAsWritten
                      - SoleOwner
                      - Balanced
                      - Sized
                      - Warm
                      - EnoughPodSlots
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
              capacity:
                additionalProperties:
                  type: number
                type: object
              reserved:
                additionalProperties:
                  type: number
                type: object
              held:
                additionalProperties:
                  type: number
                type: object
              waiting:
                type: integer
                description: How many tasks are waiting.
              hotNodes:
                items:
                  properties:
                    name:
                      type: string
                    reason:
                      type: string
                    message:
                      description: What Sublet is doing about the node, or why the node stays overloaded.
                      type: string
                  required:
                  - name
                  - reason
                  - message
                  type: object
                type: array
                description: The first few nodes that are above a high threshold, in a grid that has `balance`.
            required:
            - conditions
            type: object

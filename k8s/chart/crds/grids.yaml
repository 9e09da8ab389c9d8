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
                description: What the tenants share. Never more than the nodes have free for workers, which is the
                  default.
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
                description: From SIGTERM to SIGKILL for a worker whose notice runs out. An idle one has its pod's
                  own grace. The default is 30.
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that a node needs to belong to this grid. It belongs to the first grid that
                  selects it.
                type: object
              elastic:
                description: 'Whether a node autoscaler adds nodes for pending pods. The whole capacity then counts,
                  and Kubernetes''

                  scheduler chooses the nodes. The default is false.'
                type: boolean
              paused:
                description: Whether all of its pools are paused, and no reclaim runs. The default is false.
                type: boolean
              balance:
                properties:
                  lowThresholds:
                    additionalProperties:
                      maximum: 100
                      minimum: 0
                      type: number
                    description: Percent of allocatable, for cpu, memory or pods. A node at or below all of them
                      can take pods.
                    type: object
                  highThresholds:
                    additionalProperties:
                      maximum: 100
                      minimum: 0
                      type: number
                    description: A node above any of them loses pods.
                    type: object
                  prodLowThresholds:
                    additionalProperties:
                      maximum: 100
                      minimum: 0
                      type: number
                    description: A node whose prod pods are at or below all of them can take those of a node with
                      too many.
                    type: object
                  prodHighThresholds:
                    additionalProperties:
                      maximum: 100
                      minimum: 0
                      type: number
                    description: A node whose prod pods are above any of them loses prod pods.
                    type: object
                  useDeviationThresholds:
                    description: Whether the marks are points below and above the mean of the grid's nodes. The
                      default is false.
                    type: boolean
                  samples:
                    description: How many readings in a row must be over a mark. The default is 5.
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
                    description: The least time between two rounds of moves. The default is 30.
                  maxEvictionsPerNode:
                    description: In one round, with those still under way. The default is 2.
                    maximum: 2147483648
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                  maxEvictionsPerWorkload:
                    maximum: 2147483648
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: In five minutes. The default is a tenth of its pods, at least 2, and 1 of a pair.
                  prodSelector:
                    additionalProperties:
                      type: string
                    description: Labels that make a pod prod, as do Koordinator's priority class and a priority
                      of 9000 to 9999.
                    type: object
                  excludedNamespaces:
                    description: Their pods are never moved.
                    items:
                      maxLength: 253
                      minLength: 1
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    type: array
                type: object
                description: Moves pods from hot nodes to cool ones, by what they really use.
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
                      description: '`Accepted`: this version is in force. `Available`: Sublet is making decisions;
                        in an outage it is

                        false, and the conditions below are unknown. `Satisfied`: a pool has the workers that it
                        wants.

                        `PodsHealthy`: none of its pods is refused or cannot run; if one is, the reason is Kubernetes''
                        own.

                        `DemandKnown`: its `queue-depth` has not gone silent, and no task of its is unaccounted
                        for.

                        `ReservationCovered`: all that a tenant reserves is in force. `PromiseKept`: it has not
                        waited longer

                        than promised for reserved room. `ReservedAsWritten` is there, and false, while its `cores`
                        overrides

                        another `reserved.cpu`.

                        `SoleOwner`: nothing else sets its Deployment''s replicas. `Balanced`: no node of a grid
                        is hot.

                        `Sized`: a Headroom''s placeholders have a size that fits. `Warm`: all its spare nodes are
                        up.

                        `EnoughPodSlots`: its nodes'' pod limit does not bind long before their cores do.'
                      enum:
                      - Accepted
                      - Available
                      - Satisfied
                      - PodsHealthy
                      - DemandKnown
                      - ReservationCovered
                      - PromiseKept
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
                description: Tasks.
              hotNodes:
                items:
                  properties:
                    name:
                      type: string
                    reason:
                      type: string
                    message:
                      description: What is being done about it, or why it stays hot.
                      type: string
                  required:
                  - name
                  - reason
                  - message
                  type: object
                type: array
                description: The first few that are over a high mark, in a grid that has `balance`.
            required:
            - conditions
            type: object

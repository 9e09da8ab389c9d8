# Generated from the models by `make schemas`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: Tenant
    plural: tenants
    singular: tenant
    categories:
    - sublet
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.cores
        statusReplicasPath: .status.cores
    additionalPrinterColumns:
    - name: Parent
      type: string
      jsonPath: .spec.parent
    - name: Reserved
      type: number
      jsonPath: .status.reserved.cpu
      description: In cores.
    - name: In force
      type: number
      jsonPath: .status.inForce.cpu
      description: In cores.
    - name: Held
      type: number
      jsonPath: .status.held.cpu
      description: In cores.
    - name: Borrowed
      type: number
      jsonPath: .status.borrowed.cpu
      description: In cores.
    - name: Waiting
      type: integer
      jsonPath: .status.waiting
    - name: Promise
      type: string
      jsonPath: .status.conditions[?(@.type=="PromiseKept")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="PromiseKept")].message
      priority: 1
    - name: Accepted
      type: string
      jsonPath: .status.conditions[?(@.type=="Accepted")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A team or an application with a reservation in one grid.
        properties:
          spec:
            properties:
              grid:
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: 'The name of the tenant''s Grid. It is needed only when there are several. The default
                  is its

                  department''s.'
              parent:
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: 'The name of the Tenant that is this one''s department. A department has no pools,
                  and its `reserved`

                  includes that of its children.'
              reserved:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                  minimum: 0
                  not:
                    maximum: 0
                    exclusiveMaximum: true
                    maxLength: 0
                description: 'The resources that are guaranteed to the tenant. Others may borrow them while they
                  are idle. A resource

                  that is not listed is not reserved. All reservations together must fit the grid''s capacity.'
                type: object
              cores:
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 0
                type: integer
                description: Overrides `reserved.cpu` while no window of `schedule` is open. `kubectl scale` sets
                  this field.
              schedule:
                description: Windows with another reservation. If several are open, the first in the list applies.
                items:
                  properties:
                    cron:
                      maxLength: 200
                      type: string
                      description: When a recurring window opens, as a cron expression with five fields.
                    duration:
                      x-kubernetes-preserve-unknown-fields: true
                      pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                      minimum: 0
                      not:
                        maximum: 0
                        exclusiveMaximum: true
                        maxLength: 0
                      description: How long a recurring window stays open. The minimum is one minute.
                    from:
                      maxLength: 64
                      type: string
                      description: 'In place of `cron`, when a window opens once, such as `2027-03-01T08:00:00Z`.
                        A date means the start of

                        that day.'
                    until:
                      maxLength: 64
                      type: string
                      description: In place of `duration`, when that window closes. A date means the start of that
                        day.
                    timeZone:
                      description: The time zone of `cron`, and of a `from` or `until` that has no offset, such
                        as Europe/Paris. The default is "UTC".
                      maxLength: 64
                      type: string
                    reserved:
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                        pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                        minimum: 0
                        not:
                          maximum: 0
                          exclusiveMaximum: true
                          maxLength: 0
                      description: The reservation while the window is open. It replaces the tenant's whole `reserved`.
                      type: object
                  required:
                  - reserved
                  type: object
                  oneOf:
                  - required:
                    - duration
                  - required:
                    - from
                  x-kubernetes-validations:
                  - rule: has(self.cron) != has(self.from) && has(self.from) == has(self.until)
                    message: needs either cron and duration, or from and until
                  - rule: '!has(self.from) || !has(self.until) || self.from < self.until || !(size(self.from) ==
                      size(self.until) && self.from.matches(''^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2}Z)?$'')
                      && self.until.matches(''^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2}Z)?$''))'
                    message: until is not after from
                maxItems: 50
                type: array
              namespaces:
                items:
                  maxLength: 253
                  minLength: 1
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
                type: array
                description: 'The namespaces that may hold its Pools. The default is those of its first Pools, as
                  its status

                  shows.'
              tokens:
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                type: array
                description: The tokens that the tenant's tasks and pools may carry. By default, any token is allowed.
              weight:
                description: The tenant's share of spare capacity, relative to the weights of other borrowers. The
                  default is 1.
                maximum: 1000000.0
                minimum: 0.001
                not:
                  maximum: 0
                type: number
              borrowLimit:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                  minimum: 0
                  not:
                    maximum: 0
                    exclusiveMaximum: true
                    maxLength: 0
                description: The most that the tenant may hold beyond its reservation.
                type: object
              lendLimit:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                  minimum: 0
                  not:
                    maximum: 0
                    exclusiveMaximum: true
                    maxLength: 0
                description: The most of the tenant's reservation that other tenants may borrow.
                type: object
              grace:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: 'How much notice borrowers get when this tenant reclaims capacity. The default is that
                  of its nearest

                  department that has one, or else the Grid''s.'
              queue:
                description: 'Who hands tasks to workers: the application''s own queue, or Sublet''s gateway. The
                  default is "external".'
                enum:
                - external
                - sublet
                type: string
              ownTopic:
                description: 'Whether the tenant''s events come from the topic `sublet.tenant.NAME`, and no longer
                  from the shared

                  topics. One Kafka ACL then decides who speaks for the tenant, and its backlog delays nobody else.
                  The default is false.'
                type: boolean
              lease:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: In Sublet's queue, how long a worker may be silent before its tasks are queued again.
                  The default is 30.
              submitters:
                description: 'The service accounts, as `namespace/name`, that may act for the tenant at the gateway,
                  besides its own

                  workers. An account that another tenant''s pool runs as is not admitted.'
                items:
                  pattern: ^[-a-z0-9]+/[-a-z0-9.]+$
                  type: string
                type: array
              taskExpiry:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: 'A task with no event for this long ends as `expired`, so make this longer than any
                  wait or run. In

                  Sublet''s queue, a task expires only while no task runs in its pool. The default is 604800.'
              maxOpenTasks:
                description: The most tasks that may wait or run at once. Further ones are refused as `TooManyTasks`.
                  The default is 5000000.
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 1
                type: integer
              maxOpenBytes:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: 'The most memory that its open tasks may take in the ledger, such as `384Mi`. A task
                  takes about 350

                  bytes and its payload. Further ones are refused as `TooManyBytes`. The default is 402653184.'
              maxPlacedTasks:
                description: 'The most tasks that may wait for a placement at once, since the scaler and the reserver
                  look at each.

                  Further ones are refused as `TooManyPlacements`. The default is 10000.'
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 1
                type: integer
            type: object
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
              cores:
                description: The whole cores that are reserved now, for `kubectl scale`. The default is 0.
                type: integer
              namespaces:
                items:
                  type: string
                type: array
                description: 'The namespaces that may hold its Pools: `spec.namespaces`, or else those of its first
                  Pools.'
              reserved:
                additionalProperties:
                  type: number
                type: object
                description: The reservation that the policy asks for at present. A department's amounts include
                  its children's.
              inForce:
                additionalProperties:
                  type: number
                type: object
                description: The part of the reservation that the tenant can reclaim from borrowers.
              held:
                additionalProperties:
                  type: number
                type: object
              borrowed:
                additionalProperties:
                  type: number
                type: object
                description: What the tenant holds beyond the reservation in force.
              waiting:
                type: integer
                description: How many tasks are waiting.
            required:
            - conditions
            type: object
        x-kubernetes-validations:
        - rule: '!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name'
          message: a Tenant cannot be its own parent

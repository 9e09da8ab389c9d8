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
        description: An application with a reservation in one grid.
        properties:
          spec:
            properties:
              grid:
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: Needed only when there are several grids.
              reserved:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                  minimum: 0
                  not:
                    maximum: 0
                    exclusiveMaximum: true
                    maxLength: 0
                description: 'What the tenant can always get back. A resource that is not named is not reserved.
                  Together,

                  reservations may not exceed the grid''s capacity.'
                type: object
              cores:
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 0
                type: integer
                description: Overrides `reserved.cpu` outside the windows. `kubectl scale` sets it.
              schedule:
                description: The first window that is open replaces the reservation.
                items:
                  properties:
                    cron:
                      description: When it opens.
                      maxLength: 200
                      type: string
                    duration:
                      x-kubernetes-preserve-unknown-fields: true
                      pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                      minimum: 0
                      not:
                        maximum: 0
                        exclusiveMaximum: true
                        maxLength: 0
                      description: How long it stays open. At least a minute.
                    timeZone:
                      description: That of `cron`, such as Europe/Paris. The default is "UTC".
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
                      description: The whole reservation while it is open.
                      type: object
                  required:
                  - cron
                  - duration
                  - reserved
                  type: object
                maxItems: 50
                type: array
              namespaces:
                items:
                  maxLength: 253
                  minLength: 1
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
                type: array
                description: Where its pools may live. The default is the namespaces of its first Pools, which its
                  status shows.
              tokens:
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                type: array
                description: Those that its tasks and pools may carry. The default is any.
              weight:
                description: Its part of the spare room, relative to other borrowers. The default is 1.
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
                description: The most that it may hold beyond its reservation.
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
                description: The most of its reservation that others may use.
                type: object
              grace:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: How long this tenant waits for lent room. The default is the grid's.
              queue:
                description: 'Who hands tasks to workers: the application''s own queue, or Sublet''s gateway. The
                  default is "external".'
                enum:
                - external
                - sublet
                type: string
              lease:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: In Sublet's queue, how long a worker may be silent before its tasks are open again.
                  The default is 30.
              submitters:
                description: 'Service accounts, as `namespace/name`, that may act for it at the gateway, beside
                  its own workers.

                  One that another tenant''s pool runs as does not count.'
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
                description: 'A task that nothing is heard of for this long ends `expired`, so make it longer than
                  any wait or run.

                  In Sublet''s queue, a task expires only in a pool where none runs. The default is 604800.'
              maxOpenTasks:
                description: While this many wait or run, another is refused as `TooManyTasks`. The default is 5000000.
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
              cores:
                description: The whole cores that are reserved now, for `kubectl scale`. The default is 0.
                type: integer
              namespaces:
                items:
                  type: string
                type: array
                description: 'Where its Pools may live: those that it lists, or else those of its first Pools.'
              reserved:
                additionalProperties:
                  type: number
                type: object
                description: What it asks for now.
              inForce:
                additionalProperties:
                  type: number
                type: object
                description: What it can take back from borrowers.
              held:
                additionalProperties:
                  type: number
                type: object
              borrowed:
                additionalProperties:
                  type: number
                type: object
                description: What it holds beyond the reservation in force.
              waiting:
                type: integer
                description: Tasks.
            required:
            - conditions
            type: object

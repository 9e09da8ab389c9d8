# Generated from the models by `make schemas`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: headrooms.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: Headroom
    plural: headrooms
    singular: headroom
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
    - name: Wanted
      type: integer
      jsonPath: .status.wanted
    - name: Warm
      type: integer
      jsonPath: .status.warm
    - name: Booting
      type: integer
      jsonPath: .status.booting
    - name: Size
      type: number
      jsonPath: .status.size.cpu
      description: In cores.
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Warm")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Warm")].message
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
        description: Spare nodes that are kept warm by placeholder pods, which yield to any other pod.
        properties:
          spec:
            properties:
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that the spare nodes must have.
                type: object
              nodes:
                description: How many spare nodes are kept warm outside the windows, with one placeholder each.
                  The default is 1.
                maximum: 5000
                exclusiveMaximum: true
                minimum: 0
                type: integer
              requests:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                  minimum: 0
                  not:
                    maximum: 0
                    exclusiveMaximum: true
                    maxLength: 0
                description: What one placeholder takes. The default is all of the least powerful node that is selected.
                type: object
              tolerations:
                description: As in a pod.
                items:
                  properties:
                    key:
                      type: string
                      description: The default is "".
                    operator:
                      enum:
                      - Equal
                      - Exists
                      type: string
                      description: The default is "Equal".
                    value:
                      type: string
                      description: The default is "".
                    effect:
                      enum:
                      - ''
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                      description: The default is "".
                  type: object
                maxItems: 50
                type: array
              schedulerName:
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
                description: That of the pods which are to displace the placeholders, if it is not the default scheduler.
              schedule:
                description: The first window that is open replaces `nodes`.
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
                    nodes:
                      description: The spare nodes while it is open.
                      maximum: 5000
                      exclusiveMaximum: true
                      minimum: 0
                      type: integer
                  required:
                  - cron
                  - duration
                  - nodes
                  type: object
                maxItems: 50
                type: array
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
              wanted:
                type: integer
                description: Spare nodes, by the schedule.
              warm:
                type: integer
                description: Placeholders that are on a node which can take a pod.
              booting:
                type: integer
                description: Placeholders that wait for a node.
              size:
                additionalProperties:
                  type: number
                type: object
                description: What one placeholder requests.
            required:
            - conditions
            type: object

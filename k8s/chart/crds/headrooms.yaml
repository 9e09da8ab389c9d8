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
        description: Spare nodes that are kept running by placeholder pods, which any other pod can preempt.
        properties:
          spec:
            properties:
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels that the spare nodes must have.
                type: object
              nodes:
                description: How many spare nodes are kept while no window of `schedule` is open. Each runs one
                  placeholder pod. The default is 1.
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
                description: The requests of one placeholder. The default is the whole of the smallest node that
                  is selected.
                type: object
              tolerations:
                description: The placeholders' tolerations, written as in a pod.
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
                description: The scheduler of the pods that should preempt the placeholders, if it is not the default
                  one.
              schedule:
                description: Windows with another number of nodes. If several are open, the first in the list applies.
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
                    nodes:
                      description: How many spare nodes are kept while the window is open.
                      maximum: 5000
                      exclusiveMaximum: true
                      minimum: 0
                      type: integer
                  required:
                  - nodes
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
              wanted:
                type: integer
                description: How many spare nodes the spec and its schedule ask for at present.
              warm:
                type: integer
                description: How many placeholders are on a node that can take a pod.
              booting:
                type: integer
                description: How many placeholders are waiting for a node.
              size:
                additionalProperties:
                  type: number
                type: object
                description: What one placeholder requests.
            required:
            - conditions
            type: object

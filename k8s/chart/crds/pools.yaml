# Generated from the models by `make schemas`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pools.sublet.dev
spec:
  group: sublet.dev
  names:
    kind: Pool
    plural: pools
    singular: pool
    categories:
    - sublet
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Tenant
      type: string
      jsonPath: .spec.tenant
    - name: Workers
      type: integer
      jsonPath: .status.workers
    - name: Busy
      type: integer
      jsonPath: .status.busy
    - name: Wanted
      type: integer
      jsonPath: .status.wanted
    - name: Waiting
      type: integer
      jsonPath: .status.waiting
    - name: Share
      type: integer
      jsonPath: .status.share
      priority: 1
    - name: Noticed
      type: integer
      jsonPath: .status.noticed
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Satisfied")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Satisfied")].message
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
        description: A tenant's identical workers, with one queue.
        required:
        - spec
        properties:
          spec:
            properties:
              tenant:
                description: Whose workers these are.
                maxLength: 253
                minLength: 1
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              targetRef:
                properties:
                  apiVersion:
                    enum:
                    - apps/v1
                    type: string
                    description: The default is "apps/v1".
                  kind:
                    enum:
                    - Deployment
                    type: string
                    description: The default is "Deployment".
                  name:
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                description: The Deployment whose pods are the workers, in the Pool's namespace.
              templateRef:
                properties:
                  name:
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                description: 'Or a PodTemplate there, from which each task gets a Job of its own. It needs `queue:
                  sublet`.'
              worker:
                properties:
                  requests:
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      pattern: ^([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE]?)$
                      minimum: 0
                      not:
                        maximum: 0
                        exclusiveMaximum: true
                        maxLength: 0
                    description: 'What one worker takes. In a cluster, the pod template''s requests are the default
                      and the least.

                      Simulations need it.'
                    type: object
                  concurrency:
                    description: How many tasks one worker runs at once. The default is 1.
                    maximum: 2147483648
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                type: object
              minReplicas:
                description: The workers that it wants even with no task. The default is 0.
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 0
                type: integer
              maxReplicas:
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 0
                type: integer
                description: The most workers that it may have.
              idleAfter:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: How long an idle worker stays when no other pool needs its room. The default is 60.
              priority:
                description: Among a tenant's pools, higher goes first. The default is 0.
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: -2147483648
                type: integer
              kinds:
                description: The kinds of task that go here until their memory is known.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                type: array
              token:
                maxLength: 253
                minLength: 1
                type: string
                description: The pool takes only tasks that carry this token, and they go nowhere else.
              nodeSelector:
                additionalProperties:
                  type: string
                description: Labels that a node needs, beside the pod template's own selectors, node affinity and
                  tolerations.
                type: object
              drainsOnSigterm:
                description: Whether its workers answer SIGTERM by finishing what they have and taking nothing new.
                  The default is false.
                type: boolean
              paused:
                description: Whether no worker is added, removed or replaced. A claimant still takes those that
                  it borrows. The default is false.
                type: boolean
            required:
            - tenant
            type: object
            x-kubernetes-validations:
            - rule: has(self.targetRef) != has(self.templateRef)
              message: needs either targetRef or templateRef, and not both
            - rule: '!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
              message: minReplicas is above maxReplicas
            - rule: '!has(self.templateRef) || ((!has(self.minReplicas) || self.minReplicas == 0) && (!has(self.worker)
                || !has(self.worker.concurrency) || self.worker.concurrency == 1))'
              message: templateRef makes a Job for each task, so minReplicas and concurrency do not apply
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
              workers:
                type: integer
              busy:
                type: integer
              wanted:
                type: integer
              share:
                type: integer
              noticed:
                type: integer
              waiting:
                type: integer
                description: Tasks.
            required:
            - conditions
            type: object

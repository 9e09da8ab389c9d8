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
    - name: Demand
      type: string
      jsonPath: .status.conditions[?(@.type=="DemandKnown")].reason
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
        description: One tenant's identical workers, which serve one queue, or else its own pods in a namespace.
        required:
        - spec
        properties:
          spec:
            properties:
              tenant:
                description: The name of the Tenant that owns the pool.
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
                description: The Deployment, in the Pool's namespace, whose pods are the workers.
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
                description: 'In place of `targetRef`, a PodTemplate in the Pool''s namespace from which each task
                  gets its own Job.

                  The Tenant must have `queue: sublet`.'
              selector:
                properties:
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: The labels that a pod must have.
                    maxProperties: 32
                    type: object
                  matchExpressions:
                    description: Further requirements, as in any Kubernetes label selector.
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - rule: (has(self.values) && size(self.values) > 0) == (self.operator in ['In', 'NotIn'])
                        message: In and NotIn need values, and Exists and DoesNotExist take none
                    maxItems: 32
                    type: array
                type: object
                description: 'In place of `targetRef`, a label selector for the tenant''s own pods in the Pool''s
                  namespace, such as

                  those of Jobs. Each is one task and its own worker. `{}` selects every pod that no other Pool
                  has.'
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
                    description: 'The resources of one worker. In a cluster, the pod template''s requests are the
                      default and the minimum.

                      A simulation has no pod template, so it needs this field.'
                    type: object
                  concurrency:
                    description: How many tasks one worker runs at once. The default is 1.
                    maximum: 2147483648
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                type: object
              sources:
                description: The queues from which Sublet reads the pool's demand, so that it needs no events. Several
                  add up.
                items:
                  properties:
                    kafka:
                      properties:
                        servers:
                          description: The brokers, as `HOST:PORT,...`.
                          maxLength: 2048
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - rule: self.matches(r'^[^,/@]+:[0-9]+\s*(,[^,/@]+:[0-9]+\s*)*$')
                            message: must be HOST:PORT, or several with commas
                          - rule: '!self.matches(r''(^|,) *(169\.254\.[0-9]+\.[0-9]+|\[[fF][eE][89abAB][0-9a-fA-F]:[^\]]*\]):'')'
                            message: is a link-local address, which no source may reach
                        group:
                          description: The consumer group of the pool's workers.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        topics:
                          description: The topics that the group reads.
                          items:
                            maxLength: 2048
                            minLength: 1
                            type: string
                          maxItems: 100
                          minItems: 1
                          type: array
                        secretRef:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: 'Not allowed: secretRef belongs beside this block, and not inside it.'
                        interval:
                          x-kubernetes-int-or-string: true
                          description: 'Not allowed: interval belongs beside this block, and not inside it.'
                      required:
                      - servers
                      - group
                      - topics
                      type: object
                      description: The lag of a Kafka consumer group.
                      x-kubernetes-validations:
                      - rule: '!has(self.secretRef)'
                        message: secretRef belongs beside this block, and not inside it
                      - rule: '!has(self.interval)'
                        message: interval belongs beside this block, and not inside it
                    redis:
                      properties:
                        url:
                          maxLength: 2048
                          minLength: 1
                          type: string
                          description: Such as `redis://redis:6379/0`, or `rediss://` for TLS. The default is the
                            Secret's `url`.
                          x-kubernetes-validations:
                          - rule: self.startsWith('redis://') || self.startsWith('rediss://')
                            message: must begin with redis:// or rediss://
                          - rule: '!self.matches(r''^[^/]*//[^/]*:[^/]*@|[?&](ssl)?password='')'
                            message: holds a password. Put it in a Secret, and name that in secretRef
                          - rule: '!self.matches(r''^[a-z]+://([^/?#]*[@,])?(169\.254\.[0-9]+\.[0-9]+|\[[fF][eE][89abAB][0-9a-fA-F]:[^\]]*\])([:/?#,]|$)'')'
                            message: is a link-local address, which no source may reach
                        list:
                          maxLength: 2048
                          minLength: 1
                          type: string
                          description: The key of a list.
                        stream:
                          maxLength: 2048
                          minLength: 1
                          type: string
                          description: In place of `list`, the key of a stream.
                        group:
                          maxLength: 2048
                          minLength: 1
                          type: string
                          description: The stream's consumer group.
                        secretRef:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: 'Not allowed: secretRef belongs beside this block, and not inside it.'
                        interval:
                          x-kubernetes-int-or-string: true
                          description: 'Not allowed: interval belongs beside this block, and not inside it.'
                      type: object
                      description: A Redis list, or a stream's consumer group.
                      x-kubernetes-validations:
                      - rule: has(self.list) != has(self.stream)
                        message: needs either list or stream, and not both
                      - rule: '!has(self.group) || has(self.stream)'
                        message: group is for a stream, and a list has none
                      - rule: '!has(self.secretRef)'
                        message: secretRef belongs beside this block, and not inside it
                      - rule: '!has(self.interval)'
                        message: interval belongs beside this block, and not inside it
                    rabbitmq:
                      properties:
                        url:
                          maxLength: 2048
                          minLength: 1
                          type: string
                          description: The management API, such as `http://rabbit:15672`. The default is the Secret's
                            `url`.
                          x-kubernetes-validations:
                          - rule: self.startsWith('http://') || self.startsWith('https://')
                            message: 'must begin with http:// or https://: it is the management API, usually on
                              port 15672'
                          - rule: '!self.matches(r''^[^/]*//[^/]*:[^/]*@|[?&](ssl)?password='')'
                            message: holds a password. Put it in a Secret, and name that in secretRef
                          - rule: '!self.matches(r''^[a-z]+://([^/?#]*[@,])?(169\.254\.[0-9]+\.[0-9]+|\[[fF][eE][89abAB][0-9a-fA-F]:[^\]]*\])([:/?#,]|$)'')'
                            message: is a link-local address, which no source may reach
                        queue:
                          description: The queue's name.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        vhost:
                          description: The queue's virtual host. The default is "/".
                          maxLength: 2048
                          minLength: 1
                          type: string
                        secretRef:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: 'Not allowed: secretRef belongs beside this block, and not inside it.'
                        interval:
                          x-kubernetes-int-or-string: true
                          description: 'Not allowed: interval belongs beside this block, and not inside it.'
                      required:
                      - queue
                      type: object
                      description: A RabbitMQ queue.
                      x-kubernetes-validations:
                      - rule: '!has(self.secretRef)'
                        message: secretRef belongs beside this block, and not inside it
                      - rule: '!has(self.interval)'
                        message: interval belongs beside this block, and not inside it
                    sqs:
                      properties:
                        queueUrl:
                          description: The queue's URL. Requests go to its host.
                          maxLength: 2048
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - rule: self.startsWith('http://') || self.startsWith('https://')
                            message: must begin with http:// or https://
                          - rule: '!self.matches(r''^[^/]*//[^/]*:[^/]*@|[?&](ssl)?password='')'
                            message: holds a password. Put it in a Secret, and name that in secretRef
                          - rule: '!self.matches(r''^[a-z]+://([^/?#]*[@,])?(169\.254\.[0-9]+\.[0-9]+|\[[fF][eE][89abAB][0-9a-fA-F]:[^\]]*\])([:/?#,]|$)'')'
                            message: is a link-local address, which no source may reach
                        region:
                          description: Such as `eu-west-1`.
                          maxLength: 2048
                          minLength: 1
                          type: string
                        secretRef:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: 'Not allowed: secretRef belongs beside this block, and not inside it.'
                        interval:
                          x-kubernetes-int-or-string: true
                          description: 'Not allowed: interval belongs beside this block, and not inside it.'
                      required:
                      - queueUrl
                      - region
                      type: object
                      description: An Amazon SQS queue.
                      x-kubernetes-validations:
                      - rule: '!has(self.secretRef)'
                        message: secretRef belongs beside this block, and not inside it
                      - rule: '!has(self.interval)'
                        message: interval belongs beside this block, and not inside it
                    postgres:
                      properties:
                        url:
                          maxLength: 2048
                          minLength: 1
                          type: string
                          description: Such as `postgresql://db/app`. The default is the Secret's `url`.
                          x-kubernetes-validations:
                          - rule: self.startsWith('postgresql://') || self.startsWith('postgres://')
                            message: must begin with postgresql:// or postgres://
                          - rule: '!self.matches(r''^[^/]*//[^/]*:[^/]*@|[?&](ssl)?password='')'
                            message: holds a password. Put it in a Secret, and name that in secretRef
                          - rule: '!self.matches(r''^[a-z]+://([^/?#]*[@,])?(169\.254\.[0-9]+\.[0-9]+|\[[fF][eE][89abAB][0-9a-fA-F]:[^\]]*\])([:/?#,]|$)'')'
                            message: is a link-local address, which no source may reach
                        query:
                          description: 'A query that gives one row: the number of waiting tasks, and optionally
                            that of running ones.'
                          maxLength: 10000
                          minLength: 1
                          type: string
                        secretRef:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: 'Not allowed: secretRef belongs beside this block, and not inside it.'
                        interval:
                          x-kubernetes-int-or-string: true
                          description: 'Not allowed: interval belongs beside this block, and not inside it.'
                      required:
                      - query
                      type: object
                      description: A query to PostgreSQL.
                      x-kubernetes-validations:
                      - rule: '!has(self.secretRef)'
                        message: secretRef belongs beside this block, and not inside it
                      - rule: '!has(self.interval)'
                        message: interval belongs beside this block, and not inside it
                    prometheus:
                      properties:
                        url:
                          description: Such as `http://prometheus:9090`.
                          maxLength: 2048
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - rule: self.startsWith('http://') || self.startsWith('https://')
                            message: must begin with http:// or https://
                          - rule: '!self.matches(r''^[^/]*//[^/]*:[^/]*@|[?&](ssl)?password='')'
                            message: holds a password. Put it in a Secret, and name that in secretRef
                          - rule: '!self.matches(r''^[a-z]+://([^/?#]*[@,])?(169\.254\.[0-9]+\.[0-9]+|\[[fF][eE][89abAB][0-9a-fA-F]:[^\]]*\])([:/?#,]|$)'')'
                            message: is a link-local address, which no source may reach
                        waiting:
                          description: PromQL for the number of waiting tasks.
                          maxLength: 10000
                          minLength: 1
                          type: string
                        running:
                          maxLength: 10000
                          minLength: 1
                          type: string
                          description: PromQL for the number of running tasks.
                        orgId:
                          maxLength: 1024
                          pattern: ^[!-~]+$
                          type: string
                          description: The tenant to query in Mimir, Cortex or Thanos.
                        secretRef:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: 'Not allowed: secretRef belongs beside this block, and not inside it.'
                        interval:
                          x-kubernetes-int-or-string: true
                          description: 'Not allowed: interval belongs beside this block, and not inside it.'
                      required:
                      - url
                      - waiting
                      type: object
                      description: Queries to Prometheus.
                      x-kubernetes-validations:
                      - rule: '!has(self.secretRef)'
                        message: secretRef belongs beside this block, and not inside it
                      - rule: '!has(self.interval)'
                        message: interval belongs beside this block, and not inside it
                    secretRef:
                      properties:
                        name:
                          maxLength: 253
                          minLength: 1
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                      description: 'A Secret with the credentials. It must be in the Pool''s namespace, with the
                        label

                        `sublet.dev/source`.'
                    interval:
                      x-kubernetes-preserve-unknown-fields: true
                      pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                      minimum: 0
                      not:
                        anyOf:
                        - maximum: 0
                          pattern: ^(-.*|0*(\.(0[0-9]*)?)?s?|0*[0-9]{0,2}(\.[0-9]*)?ms)$
                        - maximum: 0.1
                          exclusiveMaximum: true
                          pattern: ^(-.*|0*(\.(0[0-9]*)?)?s?|0*[0-9]{0,2}(\.[0-9]*)?ms)$
                      description: How often the source is read. The default depends on its kind, and the minimum
                        is 100ms.
                  type: object
                  x-kubernetes-validations:
                  - rule: '[has(self.kafka), has(self.redis), has(self.rabbitmq), has(self.sqs), has(self.postgres),
                      has(self.prometheus)].exists_one(given, given)'
                    message: needs exactly one of kafka, redis, rabbitmq, sqs, postgres and prometheus
                  - rule: '!has(self.redis) || has(self.redis.url) || has(self.secretRef)'
                    message: needs redis.url, or a secretRef whose Secret has the key url
                  - rule: '!has(self.rabbitmq) || has(self.rabbitmq.url) || has(self.secretRef)'
                    message: needs rabbitmq.url, or a secretRef whose Secret has the key url
                  - rule: '!has(self.postgres) || has(self.postgres.url) || has(self.secretRef)'
                    message: needs postgres.url, or a secretRef whose Secret has the key url
                maxItems: 20
                type: array
                x-kubernetes-validations:
                - rule: 'self.all(a, !has(a.kafka) || self.exists_one(b, has(b.kafka) && a.kafka == b.kafka && (has(a.secretRef)
                    ? has(b.secretRef) && a.secretRef == b.secretRef : !has(b.secretRef))))'
                  message: names the same kafka queue twice
                - rule: 'self.all(a, !has(a.redis) || self.exists_one(b, has(b.redis) && a.redis == b.redis && (has(a.secretRef)
                    ? has(b.secretRef) && a.secretRef == b.secretRef : !has(b.secretRef))))'
                  message: names the same redis queue twice
                - rule: 'self.all(a, !has(a.rabbitmq) || self.exists_one(b, has(b.rabbitmq) && a.rabbitmq == b.rabbitmq
                    && (has(a.secretRef) ? has(b.secretRef) && a.secretRef == b.secretRef : !has(b.secretRef))))'
                  message: names the same rabbitmq queue twice
                - rule: 'self.all(a, !has(a.sqs) || self.exists_one(b, has(b.sqs) && a.sqs == b.sqs && (has(a.secretRef)
                    ? has(b.secretRef) && a.secretRef == b.secretRef : !has(b.secretRef))))'
                  message: names the same sqs queue twice
                - rule: 'self.all(a, !has(a.postgres) || self.exists_one(b, has(b.postgres) && a.postgres == b.postgres
                    && (has(a.secretRef) ? has(b.secretRef) && a.secretRef == b.secretRef : !has(b.secretRef))))'
                  message: names the same postgres queue twice
                - rule: 'self.all(a, !has(a.prometheus) || self.exists_one(b, has(b.prometheus) && a.prometheus
                    == b.prometheus && (has(a.secretRef) ? has(b.secretRef) && a.secretRef == b.secretRef : !has(b.secretRef))))'
                  message: names the same prometheus queue twice
              sourcesReadBy:
                description: Who reads `sources`. With `bridge`, Sublet leaves them to the team's `sublet bridge
                  --pools`. The default is "sublet".
                enum:
                - sublet
                - bridge
                type: string
              minReplicas:
                description: How many workers the pool asks for even when it has no tasks. The default is 0.
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 0
                type: integer
              maxReplicas:
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 0
                type: integer
                description: The most workers that the pool may have.
              tasksPerWorker:
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 1
                type: integer
                description: How many open tasks justify one worker. The default is `worker.concurrency`.
              fallbackReplicas:
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: 0
                type: integer
                description: The fewest workers that the pool asks for while a source cannot be read. By default
                  it holds still.
              schedule:
                description: 'Windows with another minimum or maximum. If several are open, the first in the list

                  applies.'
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
                    minReplicas:
                      maximum: 2147483648
                      exclusiveMaximum: true
                      minimum: 0
                      type: integer
                      description: 'The pool''s minimum while the window is open. The default is the Pool''s own,
                        up to the window''s

                        maximum.'
                    maxReplicas:
                      maximum: 2147483648
                      exclusiveMaximum: true
                      minimum: 0
                      type: integer
                      description: 'The pool''s maximum while the window is open. The default is the Pool''s own,
                        or the window''s minimum if

                        that is greater.'
                  type: object
                  x-kubernetes-validations:
                  - rule: has(self.minReplicas) || has(self.maxReplicas)
                    message: needs minReplicas, maxReplicas or both
                  - rule: '!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
                    message: minReplicas is above maxReplicas
                  - rule: has(self.cron) != has(self.from) && has(self.from) == has(self.until)
                    message: needs either cron and duration, or from and until
                  - rule: '!has(self.from) || !has(self.until) || self.from < self.until || !(size(self.from) ==
                      size(self.until) && self.from.matches(''^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2}Z)?$'')
                      && self.until.matches(''^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2}Z)?$''))'
                    message: until is not after from
                  oneOf:
                  - required:
                    - duration
                  - required:
                    - from
                maxItems: 50
                type: array
              idleAfter:
                x-kubernetes-preserve-unknown-fields: true
                pattern: ^-?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)|(?:((?:[0-9]+\.?[0-9]*|\.[0-9]+))(ms|s|m|h|d))+)$
                minimum: 0
                not:
                  maximum: 0
                  exclusiveMaximum: true
                  maxLength: 0
                description: How long an idle worker is kept, unless another pool needs its capacity. The default
                  is 60.
              priority:
                description: Among a tenant's pools, those of a higher priority get capacity first. The default
                  is 0.
                maximum: 2147483648
                exclusiveMaximum: true
                minimum: -2147483648
                type: integer
              kinds:
                description: The kinds of task that are routed to this pool until Sublet has learned how much memory
                  they need.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                type: array
              token:
                maxLength: 253
                minLength: 1
                type: string
                description: If set, the pool takes only tasks that carry this token, and those tasks go only to
                  such pools.
              nodeSelector:
                additionalProperties:
                  type: string
                description: 'The labels that a node needs, besides the pod template''s own selectors, node affinity
                  and

                  tolerations.'
                type: object
              flavors:
                description: 'The flavors on which its workers may run, best first. By default they may run on any
                  node, and the

                  order is the Grid''s. The tenant''s reservation in any of them is used before anything is borrowed.'
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - rule: self.all(a, self.exists_one(b, a == b))
                  message: names a flavor twice
              drainsOnSigterm:
                description: Whether the workers react to SIGTERM by finishing their current tasks and taking no
                  new ones. The default is false.
                type: boolean
              paused:
                description: 'Whether Sublet stops adding, removing and replacing workers. Borrowed workers can
                  still be

                  reclaimed. The default is false.'
                type: boolean
            required:
            - tenant
            type: object
            x-kubernetes-validations:
            - rule: '[has(self.targetRef), has(self.templateRef), has(self.selector)].exists_one(given, given)'
              message: 'needs exactly one of targetRef, templateRef and selector (selector: {} selects all pods)'
            - rule: '!has(self.selector) || !has(self.sources) || size(self.sources) == 0'
              message: each pod of a selector is one task, so sources does not apply
            - rule: '!has(self.selector) || !has(self.minReplicas) || self.minReplicas == 0'
              message: each pod of a selector is one task, so minReplicas does not apply
            - rule: '!has(self.selector) || !has(self.tasksPerWorker)'
              message: each pod of a selector is one task, so tasksPerWorker does not apply
            - rule: '!has(self.selector) || !has(self.kinds) || size(self.kinds) == 0'
              message: each pod of a selector is one task, so kinds does not apply
            - rule: '!has(self.selector) || !has(self.drainsOnSigterm) || !self.drainsOnSigterm'
              message: each pod of a selector is one task, so drainsOnSigterm does not apply
            - rule: '!has(self.selector) || !has(self.worker) || !has(self.worker.concurrency) || self.worker.concurrency
                == 1'
              message: each pod of a selector is one task, so concurrency does not apply
            - rule: '!has(self.selector) || !has(self.schedule) || self.schedule.all(w, !has(w.minReplicas) || w.minReplicas
                == 0)'
              message: each pod of a selector is one task, so a window's minReplicas does not apply
            - rule: '!has(self.minReplicas) || !has(self.maxReplicas) || self.minReplicas <= self.maxReplicas'
              message: minReplicas is above maxReplicas
            - rule: '!has(self.templateRef) || ((!has(self.minReplicas) || self.minReplicas == 0) && (!has(self.worker)
                || !has(self.worker.concurrency) || self.worker.concurrency == 1))'
              message: templateRef makes a Job for each task, so minReplicas and concurrency do not apply
            - rule: '!has(self.templateRef) || ((!has(self.sources) || size(self.sources) == 0) && !has(self.tasksPerWorker))'
              message: templateRef makes a Job for each task, so sources and tasksPerWorker do not apply
            - rule: '!has(self.templateRef) || !has(self.schedule) || self.schedule.all(w, !has(w.minReplicas) ||
                w.minReplicas == 0)'
              message: templateRef makes a Job for each task, so a window's minReplicas does not apply
            - rule: '!has(self.fallbackReplicas) || !has(self.maxReplicas) || self.fallbackReplicas <= self.maxReplicas'
              message: fallbackReplicas is above maxReplicas
            - rule: '!has(self.fallbackReplicas) || (has(self.sources) && size(self.sources) > 0)'
              message: fallbackReplicas is for a source that cannot be read, and there are no sources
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
                description: How many tasks are waiting.
            required:
            - conditions
            type: object

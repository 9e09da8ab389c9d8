image:
  # Build k8s/Dockerfile, and push it where the cluster can pull it.
  repository: sublet
  tag: ""  # The default is the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# single: all services in one Deployment. split: a Deployment and a service account for each.
layout: single
# Of each Deployment. One leads each service, and the others stand by.
replicas: 2

# memory needs no Kafka, runs one pod, and forgets all tasks when that restarts.
# It is enough for Headroom and for balance.
bus: kafka
# One pod that may only read, has no gateway, and logs what it would do.
dryRun: false
# What placeholders run. The default is Kubernetes' pause image.
placeholderImage: ""

kafka:
  servers: ""  # HOST:PORT,...
  topicPrefix: sublet
  tls:
    enabled: false  # Either Secret turns it on too.
    caSecret: ""
    caKey: ca.crt
    clientSecret: ""  # For mutual TLS.
    clientCertKey: tls.crt  # In the Secret of a Strimzi KafkaUser, user.crt.
    clientKeyKey: tls.key  # There, user.key.
  sasl:
    mechanism: ""  # plain, scram-sha-256, scram-sha-512 or oauthbearer.
    username: ""  # With oauthUrl, the client's id.
    passwordSecret: ""  # With oauthUrl, the password is the client's secret.
    passwordKey: password
    tokenSecret: ""  # For oauthbearer without oauthUrl.
    tokenKey: token
    oauthUrl: ""
    oauthScope: ""

gateway:
  port: 8470
  serviceType: ClusterIP
  tlsSecret: ""
  tlsCertKey: tls.crt
  tlsKeyKey: tls.key
  # How long a pod that is deleted goes on taking connections. Raise it if a load balancer needs longer to drop one.
  preStopSeconds: 5

rbac:
  create: true
  # The only namespaces in which Sublet may change workers. The default is all.
  workerNamespaces: []
  # With those set, whether Sublet may still evict a pod of any namespace from a hot node.
  moveAnyPod: false

serviceAccountAnnotations: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}

# In the split layout, `replicas` and `resources` by service, as in `gateway: {replicas: 4}`.
services: {}

logFormat: text  # Or json.
monitoring:
  otlpEndpoint: ""  # A collector's URL, for traces and metrics. Other OTEL_* variables go in `env`.
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  labels: {}  # For both, where your Prometheus selects them by label.

env: []  # More variables, as in a container.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# No user is named, since OpenShift assigns its own. Elsewhere it is the image's, 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

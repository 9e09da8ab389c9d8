image:
  # Build k8s/Dockerfile, and push it where the cluster can pull it.
  repository: sublet
  tag: ""  # The default is the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# single: one Deployment for the gateway, one for the webhook, and one for all other services.
# split: one for each service. Every Deployment has a service account of its own.
layout: single
# Of each Deployment. One leads each service, and the others stand by.
replicas: 2

# memory is for Headroom and for balance. It needs no Kafka, keeps nothing over a restart, and has no gateway.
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
  # More DNS names or IP addresses for its certificate, such as those of a load balancer.
  extraHosts: []
  # A Secret with a certificate of your own, in place of the chart's or cert-manager's.
  tlsSecret: ""
  tlsCertKey: tls.crt
  tlsKeyKey: tls.key
  tlsCaKey: ca.crt  # The Secret need not have it if clients trust the certificate already.
  # More namespaces that get a ConfigMap with its CA, beside the release's and rbac.workerNamespaces.
  caNamespaces: []
  # Also take plain HTTP, on the same port: behind a mesh that encrypts, or until all callers use https://.
  allowPlainHttp: false
  # With bus: memory, run a gateway in the one process, with all its rights. For trials.
  inProcess: false
  # How long a pod that is deleted goes on taking connections. Raise it if a load balancer needs longer to drop one.
  preStopSeconds: 5

certManager:
  # With an issuer, as in {kind: ClusterIssuer, name: internal}, cert-manager makes the certificates.
  issuerRef: {}
clusterDomain: cluster.local

networkPolicy:
  enabled: true
  # Who may reach each port, as in a NetworkPolicy's `from`. The default is anyone.
  gatewayFrom: []
  metricsFrom: []
  webhookFrom: []

# A ValidatingAdmissionPolicy that keeps Sublet out of system namespaces, and to the fields that it needs.
admissionPolicy: true
# Beside kube-system, kube-public and kube-node-lease.
extraSystemNamespaces: []
# How long `helm uninstall` waits for the Job that hands Deployments and nodes back.
uninstallDeadlineSeconds: 120

rbac:
  create: true
  # The only namespaces in which Sublet may change workers. The default is all but the system namespaces.
  workerNamespaces: []
  # With those set, whether Sublet may still evict a pod of another namespace from a hot node.
  moveAnyPod: false

serviceAccountAnnotations: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}

# `replicas` and `resources` of each service that has its own Deployment, as in `gateway: {replicas: 4}`.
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

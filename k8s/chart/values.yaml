image:
  # Build k8s/Dockerfile, and push it where the cluster can pull it.
  repository: sublet
  tag: ""  # The default is the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []  # Names of Secrets.

# single: one Deployment for the gateway, one for the webhook, and one for all other services.
# split: one for each service. Every Deployment has a service account of its own.
layout: single
# The replicas of each Deployment. One replica leads each service, and the others stand by.
replicas: 2

# kafka or memory. memory is enough for Headroom and balancing, but keeps nothing over a restart and has no gateway.
bus: kafka
# Run one read-only pod, with no gateway, that logs what Sublet would do.
dryRun: false
# The image of placeholder pods. The default is Kubernetes' pause image.
placeholderImage: ""

kafka:
  servers: ""  # HOST:PORT,...
  topicPrefix: sublet
  tls:
    enabled: false  # Setting caSecret or clientSecret also turns TLS on.
    caSecret: ""
    caKey: ca.crt
    clientSecret: ""  # For mutual TLS.
    clientCertKey: tls.crt  # In the Secret of a Strimzi KafkaUser, user.crt.
    clientKeyKey: tls.key  # In that Secret, user.key.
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
  # More DNS names or IP addresses for the gateway's certificate, such as those of a load balancer.
  extraHosts: []
  # A Secret with a certificate of your own, in place of the chart's or cert-manager's.
  tlsSecret: ""
  tlsCertKey: tls.crt
  tlsKeyKey: tls.key
  tlsCaKey: ca.crt  # The Secret need not have it if clients trust the certificate already.
  # More namespaces that get a ConfigMap with the gateway's CA, besides the release's and rbac.workerNamespaces.
  caNamespaces: []
  # Also accept plain HTTP on the same port: behind a mesh that encrypts, or until all callers use https://.
  allowPlainHttp: false
  # With bus: memory, run the gateway in the controllers' process, with all their rights. For trials only.
  inProcess: false
  # How long a terminating pod still accepts connections. Raise it if a load balancer needs longer to drop one.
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

# A ValidatingAdmissionPolicy that keeps Sublet out of system namespaces, and limits it to the fields that it needs.
admissionPolicy: true
# More system namespaces, besides kube-system, kube-public and kube-node-lease.
extraSystemNamespaces: []
# How long `helm uninstall` waits for the Job that releases Sublet's Deployments and nodes.
uninstallDeadlineSeconds: 120

rbac:
  create: true
  # The only namespaces in which Sublet may change workers. The default is all but the system namespaces.
  workerNamespaces: []
  # If workerNamespaces is set, whether Sublet may still evict a pod of another namespace from a hot node.
  moveAnyPod: false

serviceAccountAnnotations: {}

# For every container. The defaults of the limits in bytes are chosen to fit this memory limit.
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

# `replicas` and `resources` of each service that has its own Deployment, as in `gateway: {replicas: 4}`.
services: {}

logFormat: text  # Or json.
monitoring:
  otlpEndpoint: ""  # A collector's URL, for traces and metrics. Other OTEL_* variables go in `env`.
  # podMonitor and alerts need the Prometheus Operator.
  podMonitor: false
  alerts: false
  labels: {}  # Labels for both objects, if your Prometheus selects them by label.

env: []  # More environment variables, as in a container's `env`.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# There is no runAsUser, because OpenShift assigns its own. Elsewhere the image's user applies, which is 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

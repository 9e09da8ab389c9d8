{{/*
Takes the root and a component. Gives its variables, and its `secrets`: for each folder to mount, the Secret,
and the key that each variable is to name. They are files so that no secret is in an environment.
*/}}
{{- define "sublet.settings" -}}
{{- $values := (first .).Values }}
{{- $kafka := $values.kafka }}
{{- $gateway := and (has (last .) (list "all" "gateway")) (not $values.dryRun) }}
variables:
  SUBLET_HEALTH: ":8471"
  SUBLET_LOG_FORMAT: {{ $values.logFormat }}
  OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote $values.monitoring.otlpEndpoint }}
  SUBLET_BUS: {{ $values.bus }}
  SUBLET_NAMESPACE: {{ quote (first .).Release.Namespace }}
  SUBLET_PLACEHOLDER_IMAGE: {{ quote $values.placeholderImage }}
  {{- if $values.dryRun }}
  SUBLET_DRY_RUN: "true"
  {{- end }}
  {{- if $gateway }}
  SUBLET_LISTEN: ":8470"
  {{- end }}
  {{- if eq $values.bus "kafka" }}
  SUBLET_KAFKA: {{ required "Set kafka.servers to HOST:PORT, or bus to memory." $kafka.servers | quote }}
  SUBLET_TOPIC_PREFIX: {{ quote $kafka.topicPrefix }}
  {{- if or $kafka.tls.enabled $kafka.tls.caSecret $kafka.tls.clientSecret }}
  SUBLET_KAFKA_TLS: "true"
  {{- end }}
  SUBLET_KAFKA_SASL: {{ quote $kafka.sasl.mechanism }}
  SUBLET_KAFKA_USERNAME: {{ quote $kafka.sasl.username }}
  SUBLET_KAFKA_OAUTH_URL: {{ quote $kafka.sasl.oauthUrl }}
  SUBLET_KAFKA_OAUTH_SCOPE: {{ quote $kafka.sasl.oauthScope }}
  {{- end }}
secrets:
  {{- if eq $values.bus "kafka" }}
  {{- with $kafka.tls.caSecret }}
  kafka-ca: {name: {{ quote . }}, keys: {SUBLET_KAFKA_CA_FILE: {{ quote $kafka.tls.caKey }}}}
  {{- end }}
  {{- with $kafka.tls.clientSecret }}
  kafka-client:
    name: {{ quote . }}
    keys:
      SUBLET_KAFKA_CERT_FILE: {{ quote $kafka.tls.clientCertKey }}
      SUBLET_KAFKA_KEY_FILE: {{ quote $kafka.tls.clientKeyKey }}
  {{- end }}
  {{- with $kafka.sasl.passwordSecret }}
  kafka-password: {name: {{ quote . }}, keys: {SUBLET_KAFKA_PASSWORD_FILE: {{ quote $kafka.sasl.passwordKey }}}}
  {{- end }}
  {{- with $kafka.sasl.tokenSecret }}
  kafka-token: {name: {{ quote . }}, keys: {SUBLET_KAFKA_TOKEN_FILE: {{ quote $kafka.sasl.tokenKey }}}}
  {{- end }}
  {{- end }}
  {{- if and $gateway $values.gateway.tlsSecret }}
  gateway-tls:
    name: {{ quote $values.gateway.tlsSecret }}
    keys:
      SUBLET_TLS_CERT: {{ quote $values.gateway.tlsCertKey }}
      SUBLET_TLS_KEY: {{ quote $values.gateway.tlsKeyKey }}
  {{- end }}
{{- end }}

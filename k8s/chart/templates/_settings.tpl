{{/*
Takes the root context and a component. Returns its environment variables and its `secrets`. Those give, for
each folder to mount, the Secret and the key that each variable points to. Secrets are mounted as files, so that
none is in an environment variable.
*/}}
{{- define "sublet.settings" -}}
{{- $root := first . }}
{{- $values := $root.Values }}
{{- $name := include "sublet.name" $root }}
{{- $services := (get (include "sublet.components" $root | fromYaml) (last .)).services }}
{{- $kafka := $values.kafka }}
{{- $onBus := not (has (last .) (list "webhook" "failsafe")) }}
{{- $onKafka := and $onBus (eq $values.bus "kafka") }}
variables:
  SUBLET_HEALTH: ":8471"
  SUBLET_LOG_FORMAT: {{ $values.logFormat }}
  OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote $values.monitoring.otlpEndpoint }}
  SUBLET_NAMESPACE: {{ quote $root.Release.Namespace }}
  {{- if $onBus }}
  SUBLET_BUS: {{ $values.bus }}
  SUBLET_PLACEHOLDER_IMAGE: {{ quote $values.placeholderImage }}
  {{- end }}
  {{- if has "observer" $services }}
  SUBLET_SYSTEM_NAMESPACE: {{ join " " $values.extraSystemNamespaces | quote }}
  {{- end }}
  {{- if has "ledger" $services }}
  {{- $resources := (get (include "sublet.components" $root | fromYaml) (last .)).resources }}
  SUBLET_MEMORY_LIMIT: {{ dig "limits" "memory" "" ($resources | default dict) | quote }}
  {{- end }}
  {{- if $values.dryRun }}
  SUBLET_DRY_RUN: "true"
  {{- end }}
  {{- if has "gateway" $services }}
  SUBLET_LISTEN: ":8470"
  SUBLET_ALLOW_PLAIN_HTTP: {{ $values.gateway.allowPlainHttp | ternary "true" "" | quote }}
  SUBLET_CA_CONFIG_MAP: "{{ range $i, $namespace := include "sublet.caNamespaces" $root | fromJsonArray }}{{ if $i }} {{ end }}{{ $namespace }}/{{ $name }}-gateway-ca{{ end }}"
  {{- end }}
  {{- if has "webhook" $services }}
  SUBLET_WEBHOOK_LISTEN: ":8472"
  {{- else if eq $values.bus "kafka" }}
  # The failsafe finds its own installation's Deployments by the topic prefix.
  SUBLET_TOPIC_PREFIX: {{ quote $kafka.topicPrefix }}
  {{- end }}
  {{- if $onKafka }}
  SUBLET_KAFKA: {{ required "Set kafka.servers to HOST:PORT, or bus to memory." $kafka.servers | quote }}
  {{- if or $kafka.tls.enabled $kafka.tls.caSecret $kafka.tls.clientSecret }}
  SUBLET_KAFKA_TLS: "true"
  {{- end }}
  {{- if and (or $kafka.sasl.username $kafka.sasl.passwordSecret $kafka.sasl.tokenSecret) (not $kafka.sasl.mechanism) }}
  {{- fail "A username, a password or a token needs kafka.sasl.mechanism." }}
  {{- end }}
  SUBLET_KAFKA_SASL: {{ quote $kafka.sasl.mechanism }}
  SUBLET_KAFKA_USERNAME: {{ quote $kafka.sasl.username }}
  SUBLET_KAFKA_OAUTH_URL: {{ quote $kafka.sasl.oauthUrl }}
  SUBLET_KAFKA_OAUTH_SCOPE: {{ quote $kafka.sasl.oauthScope }}
  {{- end }}
secrets:
  {{- if $onKafka }}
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
  {{- if has "gateway" $services }}
  {{- $keys := dict "tlsCertKey" "tls.crt" "tlsKeyKey" "tls.key" "tlsCaKey" "ca.crt" }}
  {{- $keys = empty $values.gateway.tlsSecret | ternary $keys $values.gateway }}
  {{- $secret := $values.gateway.tlsSecret | default (include "sublet.tlsSecret" (list $root "gateway")) }}
  gateway-tls:
    name: {{ quote $secret }}
    keys: {SUBLET_TLS_CERT: {{ quote $keys.tlsCertKey }}, SUBLET_TLS_KEY: {{ quote $keys.tlsKeyKey }}}
  # The key is optional, because a certificate from a public CA comes without it.
  gateway-ca: {name: {{ quote $secret }}, optional: true, keys: {SUBLET_TLS_CA: {{ quote $keys.tlsCaKey }}}}
  {{- end }}
  {{- if has "webhook" $services }}
  webhook-tls:
    name: {{ include "sublet.tlsSecret" (list $root "webhook") }}
    keys: {SUBLET_TLS_CERT: tls.crt, SUBLET_TLS_KEY: tls.key}
  {{- end }}
{{- end }}

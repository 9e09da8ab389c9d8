{{- $hasGateway := include "sublet.componentOf" (list . "gateway") }}
{{- $services := .Values.dryRun | ternary list (list "webhook") }}
{{- if and $hasGateway (not .Values.gateway.tlsSecret) }}
{{- $services = append $services "gateway" }}
{{- end }}
{{- range $service := $services }}
{{- $secret := include "sublet.tlsSecret" (list $ $service) }}
---
{{- if $.Values.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ include "sublet.name" $ }}-{{ $service }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
spec:
  secretName: {{ $secret }}
  issuerRef: {{ toJson $.Values.certManager.issuerRef }}
  commonName: sublet-{{ $service }}
  {{- $hosts := include "sublet.hosts" (list $ $service) | fromJson }}
  dnsNames: {{ toJson $hosts.names }}
  {{- with $hosts.addresses }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  privateKey: {algorithm: ECDSA}
  usages: [server auth, digital signature]
{{- else }}
{{- $certificate := include "sublet.certificate" (list $ $service) | fromJson }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $secret }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
  annotations: {{- toYaml $certificate.annotations | nindent 4 }}
data: {{- toYaml $certificate.data | nindent 2 }}
{{- end }}
{{- end }}

{{- if $hasGateway }}
{{- range include "sublet.caNamespaces" . | fromJsonArray }}
---
# The gateway writes `ca.crt` here, whoever issued its certificate.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sublet.name" $ }}-gateway-ca
  namespace: {{ quote . }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
{{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sublet.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- omit (include "sublet.selector" (list . "") | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if include "sublet.componentOf" (list . "gateway") }}
    - ports: [{port: 8470, protocol: TCP}]
      {{- with .Values.networkPolicy.gatewayFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    - ports: [{port: 8471, protocol: TCP}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if not .Values.dryRun }}
    - ports: [{port: 8472, protocol: TCP}]
      {{- with .Values.networkPolicy.webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
{{- end }}

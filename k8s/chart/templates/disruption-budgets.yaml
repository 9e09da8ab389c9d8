{{- range $component, $each := include "sublet.components" . | fromYaml }}
{{- if gt (int $each.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $each.name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sublet.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}

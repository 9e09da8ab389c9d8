{{- if and .Values.admissionPolicy (not .Values.dryRun) }}
{{- $accounts := list }}
{{- range include "sublet.components" . | fromYaml }}
{{- $accounts = append $accounts .name }}
{{- end }}
{{- include "sublet.admissionPolicy" (list . (include "sublet.name" .) $accounts dict list) }}
{{- end }}

{{- if not .Values.dryRun }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "sublet.name" . }}-gateway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  type: {{ .Values.gateway.serviceType }}
  ipFamilyPolicy: PreferDualStack
  selector: {{- include "sublet.selector" (list . (include "sublet.componentOf" (list . "gateway"))) | nindent 4 }}
  ports:
    - {name: gateway, port: {{ .Values.gateway.port }}, targetPort: gateway}
{{- end }}

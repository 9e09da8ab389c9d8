{{- if $component := include "sublet.componentOf" (list . "gateway") }}
{{- $selector := include "sublet.selector" (list . $component) | fromYaml }}
{{- if include "sublet.gatewayIsMoving" . }}
{{- /* Of all Sublet's pods, only those that have a port with this name get requests. */}}
{{- $selector = omit $selector "app.kubernetes.io/component" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "sublet.name" . }}-gateway
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  type: {{ .Values.gateway.serviceType }}
  ipFamilyPolicy: PreferDualStack
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: gateway, port: {{ .Values.gateway.port }}, targetPort: gateway}
{{- end }}

{{/* The fields that every pod's spec has. Takes the root context and the keys of the taints to tolerate. */}}
{{- define "sublet.podFields" -}}
{{- $values := (first .).Values }}
{{- $tolerations := $values.tolerations | default list }}
{{- range rest . }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}
{{- end -}}
# A Service named sublet-something would otherwise set SUBLET_* variables.
enableServiceLinks: false
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
tolerations: {{ toJson $tolerations }}
{{- range $field, $value := pick $values "nodeSelector" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The fields that every container has. */}}
{{- define "sublet.containerFields" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

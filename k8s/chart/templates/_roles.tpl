{{/*
Renders a Role and its binding in each of the role's `namespaces`, or a ClusterRole if it has none.
Takes a list: the root context, a name suffix, the role, the subjects, and annotations.
*/}}
{{- define "sublet.grant" }}
{{- $root := index . 0 }}
{{- $name := printf "%s-%s" (include "sublet.name" $root) (index . 1) }}
{{- $role := index . 2 }}
{{- range $namespace := $role.namespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "sublet.labels" $root | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with index $ 4 }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $role.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: {{- toYaml (index $ 3) | nindent 2 }}
{{- end }}
{{- end }}

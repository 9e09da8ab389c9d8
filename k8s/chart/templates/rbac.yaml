{{- /* Each role: the service that has it, its rules, and the namespaces that it is kept to, if any. */}}
{{- define "sublet.roles" }}
{{- $namespaces := .Values.rbac.workerNamespaces }}
observer:
  service: observer
  rules:
    - {apiGroups: [""], resources: [nodes, pods, podtemplates], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [list, watch]}
    # Where a worker's volumes let it run, why it does not start, and which workers no eviction can end.
    - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, events], verbs: [list, watch]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [sublet.dev], resources: [grids, tenants, pools, headrooms], verbs: [list, watch]}
    - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
{{- if not .Values.dryRun }}
gateway:
  service: gateway
  rules:
    - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
workers:
  service: actuator
  namespaces: {{ toJson $namespaces }}
  rules:
    # A borrowed worker is deleted if its disruption budget still refuses after a second grace.
    - {apiGroups: [""], resources: [pods], verbs: [get, list, patch, delete]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
    - {apiGroups: [apps], resources: [deployments, deployments/scale], verbs: [get, patch]}
    - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, patch]}
    - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
locks:
  service: actuator
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
statuses:
  service: actuator
  rules:
    - {apiGroups: [sublet.dev], resources: [grids/status, tenants/status, pools/status, headrooms/status], verbs: [patch]}
    # A kubelet may reject a pod of any namespace.
    - {apiGroups: [""], resources: [events], verbs: [create]}
placeholders:
  service: actuator
  namespaces: [{{ quote .Release.Namespace }}]
  rules:
    - {apiGroups: [apps], resources: [deployments], verbs: [create, update, delete]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
priority:
  service: actuator
  rules:
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [sublet-placeholder], verbs: [get]}
{{- if and $namespaces .Values.rbac.moveAnyPod }}
moves:
  service: actuator
  rules:
    - {apiGroups: [""], resources: [pods], verbs: [get]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $components := include "sublet.components" . | fromYaml }}
{{- range $title, $role := include "sublet.roles" . | fromYaml }}
{{- $name := printf "%s-%s" (include "sublet.name" $) $title }}
{{- $account := get $components (include "sublet.componentOf" (list $ $role.service)) }}
{{- range $namespace := $role.namespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
rules: {{- toYaml $role.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account.name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}

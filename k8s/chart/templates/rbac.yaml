{{- /* For each role: the services that have it, its rules, and the namespaces that it is limited to, if any. */}}
{{- define "sublet.roles" }}
{{- $namespaces := .Values.rbac.workerNamespaces }}
observer:
  services: [observer]
  rules:
    - {apiGroups: [""], resources: [nodes, pods, podtemplates], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [list, watch]}
    # These show where a worker's volumes let it run, why it does not start, and which budgets block an eviction.
    - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes, events], verbs: [list, watch]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [sublet.dev], resources: [grids, tenants, pools, headrooms], verbs: [list, watch]}
    - {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
{{- if not .Values.dryRun }}
gateway:
  services: [gateway]
  rules:
    - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
publish-ca:
  services: [gateway]
  namespaces: {{ include "sublet.caNamespaces" . }}
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "sublet.name" . }}-gateway-ca], verbs: [patch]}
webhook:
  services: [webhook]
  namespaces: {{ toJson $namespaces }}
  rules:
    - {apiGroups: [apps], resources: [deployments], verbs: [get]}
    - {apiGroups: [batch], resources: [jobs], verbs: [get]}
read-namespaces:
  services: [webhook]
  rules:
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
read-leases:
  services: [webhook]
  namespaces: [{{ quote .Release.Namespace }}]
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
heartbeats:
  services: [actuator, failsafe]
  namespaces: [{{ quote .Release.Namespace }}]
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create, update, patch, delete]}
outages:
  services: [actuator, failsafe]
  rules:
    - {apiGroups: [apps], resources: [deployments], verbs: [list]}
    - {apiGroups: [""], resources: [namespaces], verbs: [list]}
    - {apiGroups: [sublet.dev], resources: [grids, tenants, pools], verbs: [list]}
    - {apiGroups: [sublet.dev], resources: [grids/status, tenants/status, pools/status], verbs: [patch]}
# In a Role, this is the right to patch that Role's own namespace.
mark-namespaces:
  services: [actuator, failsafe]
  namespaces: {{ toJson $namespaces }}
  rules:
    - {apiGroups: [""], resources: [namespaces], verbs: [patch]}
failsafe:
  services: [failsafe]
  namespaces: {{ toJson $namespaces }}
  rules:
    - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
    - {apiGroups: [apps], resources: [deployments], verbs: [get, patch]}
    - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, patch]}
workers:
  services: [actuator]
  namespaces: {{ toJson $namespaces }}
  rules:
    # A borrowed worker is deleted if its disruption budget still refuses after a second grace.
    - {apiGroups: [""], resources: [pods], verbs: [get, list, patch, delete]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    - {apiGroups: [""], resources: [podtemplates], verbs: [get]}
    - {apiGroups: [apps], resources: [deployments, deployments/scale], verbs: [get, patch]}
    - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, patch]}
    # A Job's podFailurePolicy decides how its pod is evicted.
    - {apiGroups: [batch], resources: [jobs], verbs: [get, create, delete]}
locks:
  services: [actuator]
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
statuses:
  services: [actuator]
  rules:
    - {apiGroups: [sublet.dev], resources: [grids/status, tenants/status, pools/status, headrooms/status], verbs: [patch]}
    # Events are cluster-wide, because Sublet reports a kubelet's rejection of a pod in any namespace.
    - {apiGroups: [""], resources: [events], verbs: [create]}
placeholders:
  services: [actuator]
  namespaces: [{{ quote .Release.Namespace }}]
  rules:
    - {apiGroups: [apps], resources: [deployments], verbs: [create, update, delete]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
priority:
  services: [actuator]
  rules:
    - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [sublet-placeholder], verbs: [get]}
{{- if and $namespaces .Values.rbac.moveAnyPod }}
moves:
  services: [actuator]
  rules:
    - {apiGroups: [""], resources: [pods], verbs: [get]}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- end }}
{{- end }}

{{- range without .Values.rbac.workerNamespaces .Release.Namespace }}
{{- if has . (include "sublet.systemNamespaces" $ | fromJsonArray) }}
{{- fail (printf "rbac.workerNamespaces has %s, which is a system namespace. Sublet changes nothing there." .) }}
{{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $components := include "sublet.components" . | fromYaml }}
{{- range $title, $role := include "sublet.roles" . | fromYaml }}
{{- $holders := list }}
{{- range $role.services }}
{{- $holders = append $holders (include "sublet.componentOf" (list $ .)) }}
{{- end }}
{{- if and (eq $title "gateway") (include "sublet.gatewayIsMoving" $) }}
{{- $holders = append $holders "all" }}
{{- end }}
{{- $subjects := list }}
{{- range compact $holders }}
{{- $subjects = append $subjects (dict "kind" "ServiceAccount" "name" (get $components .).name "namespace" $.Release.Namespace) }}
{{- end }}
{{- with $subjects }}
{{- include "sublet.grant" (list $ $title $role . dict) }}
{{- end }}
{{- end }}

{{- if include "sublet.componentOf" (list . "gateway") }}
{{- /* A CA's certificate is no secret, and any pod may be a client. */}}
{{- $rule := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list (printf "%s-gateway-ca" (include "sublet.name" .))) "verbs" (list "get") }}
{{- $everyPod := dict "apiGroup" "rbac.authorization.k8s.io" "kind" "Group" "name" "system:serviceaccounts" }}
{{- include "sublet.grant" (list . "read-ca" (dict "namespaces" (list .Release.Namespace) "rules" (list $rule)) (list $everyPod) dict) }}
{{- end }}
{{- end }}

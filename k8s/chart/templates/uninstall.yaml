{{- /*
After `helm uninstall` has removed Sublet and its rights, a Job releases every Deployment, namespace and node.
It cannot run sooner, because a running Sublet would take them over again.
*/}}
{{- define "sublet.uninstallRoles" }}
# This is a ClusterRole, because Helm would fail on a Role in a deleted namespace. The admission policy limits
# it to rbac.workerNamespaces instead.
uninstall:
  rules:
    - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
    - {apiGroups: [""], resources: [namespaces, pods], verbs: [list, patch]}
    - {apiGroups: [apps], resources: [deployments], verbs: [get, list, patch]}
    - {apiGroups: [apps], resources: [replicasets], verbs: [get, list, patch]}
uninstall-own:
  namespaces: [{{ quote .Release.Namespace }}]
  rules:
    - {apiGroups: [apps], resources: [deployments], verbs: [delete]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
{{- end }}

{{- if not .Values.dryRun }}
{{- $name := printf "%s-uninstall" (include "sublet.name" .) }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- /* With rbac.create off, your own roles outlast the release, so the Job uses the actuator's service account. */}}
{{- $actuator := get (include "sublet.components" . | fromYaml) (include "sublet.componentOf" (list . "actuator")) }}
{{- $account := .Values.rbac.create | ternary $name $actuator.name }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
  annotations: {{- toYaml $hook | nindent 4 }}
{{- if .Values.rbac.create }}
{{- $subject := dict "kind" "ServiceAccount" "name" $account "namespace" .Release.Namespace }}
{{- range $title, $role := include "sublet.uninstallRoles" . | fromYaml }}
{{- include "sublet.grant" (list $ $title $role (list $subject) $hook) }}
{{- end }}
{{- end }}
{{- if .Values.admissionPolicy }}
{{- include "sublet.admissionPolicy" (list . $name (list $account) $hook .Values.rbac.workerNamespaces) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-weight: "1"
    # A failed Job stays for an hour, with its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  # A pod whose image cannot be pulled never fails by itself.
  activeDeadlineSeconds: {{ .Values.uninstallDeadlineSeconds }}
  backoffLimit: 2
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{- merge (include "sublet.selector" (list . "uninstall") | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $account }}
      automountServiceAccountToken: true
      restartPolicy: Never
      {{- /* Tolerate Sublet's own taints, because every node may have one. */}}
      {{- $taint := "status-taint.cluster-autoscaler.kubernetes.io/sublet-%s" }}
      {{- include "sublet.podFields" (list . (printf $taint "full") (printf $taint "hold")) | nindent 6 }}
      containers:
        - name: sublet
          {{- include "sublet.containerFields" . | nindent 10 }}
          args: [release, --all, --uninstall]
          env:
            - {name: SUBLET_NAMESPACE, value: {{ quote .Release.Namespace }}}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
{{- end }}

{{- define "sublet.hooks" }}
{{- $workers := list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (include "sublet.systemNamespaces" . | fromJsonArray)) }}
{{- with .Values.rbac.workerNamespaces }}
{{- $workers = append $workers (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" .) }}
{{- end }}
{{- /* The failsafe gives this label to each namespace that has a Pool with a selector. */}}
{{- $selecting := append $workers (dict "key" "sublet.dev/gate" "operator" "In" "values" (list "webhook")) }}
own-pods:
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  namespaceSelector: {matchExpressions: {{ toJson $selecting }}}
# This one changes nothing. It warns of mistyped labels and annotations.
workloads:
  rules:
    - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE]}
    - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets], operations: [CREATE, UPDATE]}
  namespaceSelector: {matchExpressions: {{ toJson $selecting }}}
  matchConditions:
    - name: addresses-sublet
      expression: >-
        [request.kind.kind == "CronJob" ? object.spec.jobTemplate : object].all(w,
        [w.?metadata.?labels, w.?metadata.?annotations].exists(m, "sublet.dev/gang" in m.orValue({}))
        || [w.spec.template.?metadata.?labels, w.spec.template.?metadata.?annotations].exists(m,
        m.orValue({}).exists(key, key.startsWith("sublet.dev/")) && !("sublet.dev/template" in m.orValue({}))))
pods:
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  namespaceSelector: {matchExpressions: {{ toJson $workers }}}
  objectSelector: {matchExpressions: [{key: pod-template-hash, operator: Exists}]}
deployments:
  rules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [UPDATE]}]
  namespaceSelector: {matchExpressions: {{ toJson $workers }}}
  objectSelector: {matchLabels: {sublet.dev/gate: webhook}}
scales:
  rules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments/scale], operations: [UPDATE]}]
  namespaceSelector: {matchExpressions: {{ toJson $workers }}}
  # A Scale has no labels to select by.
  matchConditions:
    - {name: lowers, expression: 'object.spec.?replicas.orValue(0) < oldObject.spec.?replicas.orValue(0)'}
    - {name: not-by-sublet, expression: 'request.?options.?fieldManager.orValue("") != "sublet"'}
heartbeats:
  rules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE, UPDATE]}]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}}
  objectSelector: {matchExpressions: [{key: sublet.dev/heartbeat, operator: Exists}]}
{{- end }}

{{- if not .Values.dryRun }}
{{- $name := printf "%s-webhook" (include "sublet.name" .) }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {{- include "sublet.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: webhook, port: 8472, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "sublet.name" . }}
  labels: {{- include "sublet.labels" . | nindent 4 }}
  {{- if .Values.certManager.issuerRef }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- range $path, $hook := include "sublet.hooks" . | fromYaml }}
  - name: {{ $path }}.sublet.dev
    admissionReviewVersions: [v1]
    # Fail open, so that pods are still created while Sublet is down.
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    clientConfig:
      service: {namespace: {{ quote $.Release.Namespace }}, name: {{ $name }}, port: 8472, path: /{{ $path }}}
      {{- if not $.Values.certManager.issuerRef }}
      caBundle: {{ get (include "sublet.certificate" (list $ "webhook") | fromJson).data "ca.crt" }}
      {{- end }}
    {{- toYaml $hook | nindent 4 }}
  {{- end }}
{{- end }}

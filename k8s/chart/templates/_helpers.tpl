{{- define "sublet.name" -}}
{{- $name := contains "sublet" .Release.Name | ternary .Release.Name (printf "%s-sublet" .Release.Name) -}}
{{- $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "sublet.labels" -}}
app.kubernetes.io/name: sublet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the root context and a component. */}}
{{- define "sublet.selector" -}}
app.kubernetes.io/name: sublet
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/*
The Deployments by component, each with the `services` that it runs. The ledger also runs an intake, and the
actuator a failsafe. The gateway and the webhook run apart, so that no HTTP server has the actuator's rights.
*/}}
{{- define "sublet.components" -}}
{{- $name := include "sublet.name" . }}
{{- $alone := or (eq .Values.bus "memory") .Values.dryRun }}
{{- $controllers := list "observer" "ledger" "reserver" "balancer" "warmer" "scaler" "preemptor" "actuator" }}
{{- $apart := .Values.dryRun | ternary list (list "webhook") }}
{{- $apart = $alone | ternary $apart (append $apart "gateway") }}
{{- if and .Values.gateway.inProcess (ne .Values.bus "memory") }}
{{- fail "gateway.inProcess is for bus: memory. With Kafka, the gateway has a Deployment of its own." }}
{{- end }}
{{- if eq .Values.layout "single" }}
all:
  name: {{ $name }}
  services: {{ and .Values.gateway.inProcess (not .Values.dryRun) | ternary (append $controllers "gateway") $controllers | toJson }}
  replicas: {{ $alone | ternary (min 1 .Values.replicas) .Values.replicas }}
  resources: {{ toJson .Values.resources }}
{{- else if $alone }}
{{- fail "bus: memory and dryRun each run one process, which needs layout: single." }}
{{- else }}
{{- $apart = concat $apart $controllers (list "failsafe") }}
{{- end }}
{{- range $apart }}
{{ . }}:
  name: {{ $name }}-{{ . }}
  services: [{{ . }}]
  replicas: {{ dig . "replicas" ($alone | ternary (min 1 $.Values.replicas) $.Values.replicas) $.Values.services }}
  resources: {{ dig . "resources" dict $.Values.services | mergeOverwrite (deepCopy ($.Values.resources | default dict)) | toJson }}
{{- end }}
{{- end }}

{{/* Takes the root context and a service. Returns the component that runs that service, if any. */}}
{{- define "sublet.componentOf" -}}
{{- range $component, $each := include "sublet.components" (first .) | fromYaml }}
{{- if has (last $) $each.services }}{{ $component }}{{ end }}
{{- end }}
{{- end }}

{{/*
Non-empty during an upgrade that may move the gateway out of the controllers' pods. Those pods then keep their
place behind the Service, and their right to review tokens, until they are replaced. `helm template` cannot look
at the cluster, so gateway.allowPlainHttp, which is set for such an upgrade, counts as well.
*/}}
{{- define "sublet.gatewayIsMoving" -}}
{{- if and (eq .Values.layout "single") (eq (include "sublet.componentOf" (list . "gateway")) "gateway") }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (include "sublet.name" .) }}
{{- $containers := dig "spec" "template" "spec" "containers" list $running | toJson }}
{{- if or .Values.gateway.allowPlainHttp (contains `"containerPort":8470` $containers) }}true{{ end }}
{{- end }}
{{- end }}

{{- define "sublet.systemNamespaces" -}}
{{- concat (list "kube-system" "kube-public" "kube-node-lease") .Values.extraSystemNamespaces | uniq | toJson }}
{{- end }}

{{/* The namespaces that get a ConfigMap with the gateway's CA. */}}
{{- define "sublet.caNamespaces" -}}
{{- concat (list .Release.Namespace) .Values.rbac.workerNamespaces .Values.gateway.caNamespaces | uniq | toJson }}
{{- end }}

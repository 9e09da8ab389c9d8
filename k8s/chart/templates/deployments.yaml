{{- range $component, $each := include "sublet.components" . | fromYaml }}
{{- $settings := include "sublet.settings" (list $ $component) | fromYaml }}
{{- $selector := include "sublet.selector" (list $ $component) }}
{{- $preStop := and (has $component (list "gateway" "webhook")) (int $.Values.gateway.preStopSeconds) }}
{{- $annotations := deepCopy $.Values.podAnnotations }}
{{- if and (eq $component "webhook") (not $.Values.certManager.issuerRef) }}
{{- /* Restart on a new certificate: the API server trusts its CA at once, but a mounted Secret takes a minute to update. */}}
{{- $_ := include "sublet.certificate" (list $ "webhook") | sha256sum | set $annotations "checksum/certificate" }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $each.name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
spec:
  replicas: {{ $each.replicas }}
  {{- if and (eq $.Values.bus "memory") (eq $component "all") }}
  # Without Kafka there is no leader election, so two pods would both act.
  strategy: {type: Recreate}
  {{- else }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- end }}
  {{- if and (eq $component "all") (include "sublet.gatewayIsMoving" $) }}
  # Give the gateway's own pods time to start before the last pod with an in-process gateway stops.
  minReadySeconds: 5
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) $.Values.podLabels | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $each.name }}
      automountServiceAccountToken: {{ has $component (list "all" "observer" "actuator" "gateway" "webhook" "failsafe") }}
      {{- with $preStop }}
      terminationGracePeriodSeconds: {{ add . 30 }}
      {{- end }}
      {{- /* Only Sublet takes this taint off a node, so its own pods must tolerate it. */}}
      {{- include "sublet.podFields" (list $ "status-taint.cluster-autoscaler.kubernetes.io/sublet-full") | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - name: sublet
          {{- include "sublet.containerFields" $ | nindent 10 }}
          args: {{ $.Values.dryRun | ternary (list "run") (prepend $each.services "run") | toJson }}
          env:
            {{- range $name, $value := $settings.variables }}
            {{- with $value }}
            - {name: {{ $name }}, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- range $folder, $secret := $settings.secrets }}
            {{- range $name, $key := $secret.keys }}
            - {name: {{ $name }}, value: /etc/sublet/{{ $folder }}/{{ $key }}}
            {{- end }}
            {{- end }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8471}
            {{- if $settings.variables.SUBLET_LISTEN }}
            - {name: gateway, containerPort: 8470}
            {{- end }}
            {{- if $settings.variables.SUBLET_WEBHOOK_LISTEN }}
            - {name: webhook, containerPort: 8472}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
            periodSeconds: 5
          {{- with $preStop }}
          # New connections still arrive until every proxy has removed the pod's endpoint.
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
          resources: {{- toYaml $each.resources | nindent 12 }}
      {{- with $settings.secrets }}
          volumeMounts:
            {{- range $folder, $_ := . }}
            - {name: {{ $folder }}, mountPath: /etc/sublet/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $folder, $secret := . }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $secret.name }}
            {{- if $secret.optional }}
            optional: true
            {{- end }}
            # Mount only these keys, because a CA's Secret often holds its private key too.
            items:
              {{- range values $secret.keys | uniq | sortAlpha }}
              - {key: {{ quote . }}, path: {{ quote . }}}
              {{- end }}
        {{- end }}
      {{- end }}
{{- end }}

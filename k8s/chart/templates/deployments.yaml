{{- range $component, $each := include "sublet.components" . | fromYaml }}
{{- $settings := include "sublet.settings" (list $ $component) | fromYaml }}
{{- $selector := include "sublet.selector" (list $ $component) }}
{{- /* On the memory bus there is no other pod for callers to move to. */}}
{{- $preStop := and $settings.variables.SUBLET_LISTEN (eq $.Values.bus "kafka") (int $.Values.gateway.preStopSeconds) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $each.name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "sublet.labels" $ | nindent 4 }}
spec:
  replicas: {{ $each.replicas }}
  {{- if eq $.Values.bus "memory" }}
  # With no Kafka to pick a leader, two pods would both act.
  strategy: {type: Recreate}
  {{- else }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) $.Values.podLabels | toYaml | nindent 8 }}
      {{- with $.Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $each.name }}
      automountServiceAccountToken: {{ has $component (list "all" "observer" "actuator" "gateway") }}
      # A Service named sublet-something would otherwise set SUBLET_* variables.
      enableServiceLinks: false
      {{- with $preStop }}
      terminationGracePeriodSeconds: {{ add . 30 }}
      {{- end }}
      securityContext: {{- toYaml $.Values.podSecurityContext | nindent 8 }}
      # Only Sublet takes this taint off a node, so it must be able to start there.
      {{- $full := dict "key" "status-taint.cluster-autoscaler.kubernetes.io/sublet-full" "operator" "Exists" }}
      tolerations: {{ append ($.Values.tolerations | default list) $full | toJson }}
      {{- range $field, $value := pick $.Values "nodeSelector" "affinity" "priorityClassName" }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - name: sublet
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: {{ without (list "run" $component) "all" | toJson }}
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
          # New connections still arrive until every proxy has heard that the pod is going.
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
          resources: {{- toYaml $each.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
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
            # Only these, since a CA's Secret often holds its private key too.
            items:
              {{- range values $secret.keys | uniq | sortAlpha }}
              - {key: {{ quote . }}, path: {{ quote . }}}
              {{- end }}
        {{- end }}
      {{- end }}
{{- end }}

{{- if not .Values.dryRun }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: sublet-placeholder
  labels: {{- include "sublet.labels" . | nindent 4 }}
description: Sublet's placeholders, which keep nodes warm and yield to any ordinary pod.
# Cluster Autoscaler adds no node for a pod of lower priority.
value: -10
preemptionPolicy: Never
{{- end }}

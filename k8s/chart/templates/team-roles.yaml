{{- /* Kubernetes aggregates these into its built-in roles. Neither gives access to Tenants, which hold the reservations. */}}
{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sublet.name" . }}-view-pools
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [sublet.dev], resources: [pools], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "sublet.name" . }}-edit-pools
  labels:
    {{- include "sublet.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [sublet.dev], resources: [pools], verbs: [create, update, patch, delete, deletecollection]}
{{- end }}

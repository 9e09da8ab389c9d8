{{/*
A ValidatingAdmissionPolicy that forbids what RBAC cannot, because RBAC can neither exclude a namespace nor name
a field. Takes a list: the root context, the policy's name, the service accounts' names, annotations, and the
only namespaces to allow (all, if empty).
*/}}
{{- define "sublet.admissionPolicy" }}
{{- $root := index . 0 }}
{{- $metadata := dict "name" (index . 1) "labels" (include "sublet.labels" $root | fromYaml) }}
{{- with index . 3 }}{{ $_ := set $metadata "annotations" . }}{{ end }}
{{- $users := list }}
{{- range index . 2 }}
{{- $users = append $users (printf "system:serviceaccount:%s:%s" $root.Release.Namespace .) }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: ["", apps, batch]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [namespaces, nodes, pods, pods/eviction, deployments, deployments/scale, replicasets, jobs]
  matchConditions:
    - name: by-sublet
      expression: {{ printf "request.userInfo.username in %s" (toJson $users) | quote }}
  variables:
    - name: space
      expression: 'request.resource.resource == "namespaces" ? request.name : request.?namespace.orValue("")'
    - name: action
      expression: request.operation + " " + request.resource.resource + request.?subResource.optMap(s, "/" + s).orValue("")
    - name: isPlaceholder
      expression: >-
        variables.space == {{ quote $root.Release.Namespace }} && request.?name.orValue("").startsWith("placeholder-")
        && (request.resource.resource == "deployments" || request.?subResource.orValue("") == "eviction")
    - name: pod
      expression: 'request.kind.kind == "Pod" ? object.spec : object.spec.template.spec'
    - name: oldPod
      expression: 'request.kind.kind == "Pod" ? oldObject.spec : oldObject.spec.template.spec'
    - name: ownTaints
      expression: >-
        ["status-taint.cluster-autoscaler.kubernetes.io/sublet-hold",
        "status-taint.cluster-autoscaler.kubernetes.io/sublet-full", "sublet.dev/hold"]
    - name: ownMarks
      expression: '["sublet.dev/gate", "sublet.dev/installation", "sublet.dev/released", "sublet.dev/selection"]'
  validations:
    {{- with index . 4 }}
    - expression: >-
        variables.isPlaceholder || variables.space in {{ append . "" | toJson }}
      messageExpression: 'variables.space + " is not in rbac.workerNamespaces."'
      reason: Forbidden
    {{- end }}
    - expression: >-
        variables.isPlaceholder || !(variables.space in {{ include "sublet.systemNamespaces" $root }})
      messageExpression: '"Sublet may change nothing in " + variables.space + ", which is a system namespace."'
      reason: Forbidden
    - expression: >-
        variables.isPlaceholder || !(variables.action in ["CREATE deployments", "DELETE deployments"])
      message: Sublet may create and delete no Deployments but those of its placeholders.
      reason: Forbidden
    - expression: >-
        !variables.isPlaceholder || !(variables.action in ["CREATE deployments", "UPDATE deployments"])
        || (variables.pod.?automountServiceAccountToken.orValue(true) == false && !has(variables.pod.volumes)
        && !has(variables.pod.initContainers)
        {{- range list "hostNetwork" "hostPID" "hostIPC" }}
        && !variables.pod.?{{ . }}.orValue(false)
        {{- end }}
        && variables.pod.containers.all(c, !has(c.env) && !has(c.envFrom) && !has(c.command) && !has(c.args)
        && !c.?securityContext.?allowPrivilegeEscalation.orValue(true) && !c.?securityContext.?capabilities.?add.hasValue()))
      message: A placeholder may have no token, volume, variable, command, init container or privilege.
      reason: Forbidden
    - expression: >-
        variables.isPlaceholder || !(variables.action in ["UPDATE pods", "UPDATE deployments", "UPDATE replicasets"])
        || (variables.pod.containers == variables.oldPod.containers
        {{- range list "initContainers" "volumes" "serviceAccountName" "automountServiceAccountToken" "securityContext" "hostNetwork" "hostPID" "hostIPC" }}
        && variables.pod.?{{ . }} == variables.oldPod.?{{ . }}
        {{- end }})
      message: Sublet may not change what a pod runs, what it mounts, or whose rights it has.
      reason: Forbidden
    - expression: >-
        variables.action != "UPDATE nodes"
        || (object.metadata.?labels == oldObject.metadata.?labels
        && object.spec.?unschedulable == oldObject.spec.?unschedulable
        && object.spec.?taints.orValue([]).filter(t, !(t.key in variables.ownTaints))
        == oldObject.spec.?taints.orValue([]).filter(t, !(t.key in variables.ownTaints))
        && object.spec.?taints.orValue([]).all(t, !(t.key in variables.ownTaints) || t.effect == "NoSchedule"))
      message: Sublet may not label or cordon a node, and may change no taints but its own.
      reason: Forbidden
    - expression: >-
        variables.action != "UPDATE namespaces"
        || (object.?spec == oldObject.?spec
        {{- range list "finalizers" "ownerReferences" }}
        && object.metadata.?{{ . }} == oldObject.metadata.?{{ . }}
        {{- end }}
        {{- range list "labels" "annotations" }}
        && [object, oldObject].all(o, o.metadata.?{{ . }}.orValue({}).all(key, key in variables.ownMarks
        || object.metadata.?{{ . }}[?key] == oldObject.metadata.?{{ . }}[?key]))
        {{- end }})
      message: Sublet may change nothing of a namespace but its own labels and annotation.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  policyName: {{ index . 1 }}
  validationActions: [Deny]
{{- end }}

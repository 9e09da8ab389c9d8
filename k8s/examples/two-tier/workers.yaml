# The image stands for your own, with Sublet and your command `make-report` in it.
apiVersion: v1
kind: Namespace
metadata: {name: reports}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: worker, namespace: reports}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: submitter, namespace: reports}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: small, namespace: reports}
spec:
  # There is no `replicas`, so that applying this again does not undo Sublet's scaling.
  selector:
    matchLabels: {app: small}
  template:
    metadata:
      labels: {app: small}
    spec:
      serviceAccountName: worker
      schedulingGates: [{name: sublet.dev/admission}]
      containers:
        - name: worker
          image: example.com/reports:1
          command: [sublet, worker, --, make-report]
          env:
            - {name: SUBLET_GATEWAY, value: "https://sublet-gateway.sublet:8470"}
            - {name: SUBLET_TOKEN_FILE, value: /var/run/sublet/token}
          resources:
            requests: {cpu: 3, memory: 12Gi}
            limits: {memory: 12Gi}
          volumeMounts: [{name: token, mountPath: /var/run/sublet, readOnly: true}]
      volumes:
        # The API server rejects a token with this audience, so the gateway cannot misuse it.
        - name: token
          projected:
            sources: [{serviceAccountToken: {audience: sublet, path: token}}]
---
apiVersion: v1
kind: PodTemplate
metadata: {name: big, namespace: reports}
template:
  metadata:
    labels: {app: big}
  spec:
    serviceAccountName: worker
    tolerations: [{key: big-worker-only, operator: Exists, effect: NoSchedule}]
    containers:
      - name: task
        image: example.com/reports:1
        # The same command as in the small pool, where the payload comes on standard input.
        command: [sh, -c, 'printf %s "$SUBLET_PAYLOAD" | make-report']
        resources:
          # Less than a node of 16 cores and 128 GiB, part of which the system and DaemonSets take.
          requests: {cpu: 14, memory: 112Gi}
          limits: {memory: 112Gi}

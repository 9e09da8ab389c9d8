# A Deployment that KEDA scales on a Redis list, with a floor in office hours.
# docs/how-to/migrate-from-keda.md moves it to Sublet, and policy.yaml is what `sublet import` prints for it.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: thumbnails, namespace: shop}
spec:
  scaleTargetRef: {name: thumbnails}
  maxReplicaCount: 20
  triggers:
    - type: redis
      metadata:
        address: redis.shop:6379
        listName: thumbnails
        listLength: "10"
        activationListLength: "3"
      authenticationRef: {name: redis}
    - type: cron
      metadata: {timezone: Europe/Paris, start: 0 8 * * 1-5, end: 0 18 * * 1-5, desiredReplicas: "2"}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {name: redis, namespace: shop}
spec:
  secretTargetRef:
    - {parameter: password, name: redis, key: redis-password}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: thumbnails, namespace: shop}
spec:
  selector:
    matchLabels: {app: thumbnails}
  template:
    metadata:
      labels: {app: thumbnails}
    spec:
      containers:
        - name: worker
          image: example.com/shop/thumbnails:1
          resources:
            requests: {cpu: 500m, memory: 256Mi}

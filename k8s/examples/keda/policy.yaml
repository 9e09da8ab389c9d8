apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata:
  name: main
spec: {}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata:
  name: shop
spec:
  grid: main
  namespaces:
  - shop
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata:
  name: thumbnails
  namespace: shop
spec:
  tenant: shop
  targetRef:
    name: thumbnails
  minReplicas: 0
  maxReplicas: 20
  schedule:
  - cron: 0 8 * * 1-5
    duration: 10h
    timeZone: Europe/Paris
    minReplicas: 2
  idleAfter: 5m
  sources:
  - redis:
      url: redis://redis.shop:6379/0
      list: thumbnails
    secretRef:
      name: thumbnails-source-1
  tasksPerWorker: 10

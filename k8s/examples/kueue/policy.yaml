apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata:
  name: main
spec:
  flavors:
  - name: a100
    nodeSelector:
      gpu: a100
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata:
  name: research
spec:
  grid: main
  reserved:
    cpu: 100
    nvidia.com/gpu@a100: 4
  borrowLimit:
    cpu: 0
    nvidia.com/gpu@a100: 0
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata:
  name: vision
spec:
  grid: main
  parent: research
  reserved:
    cpu: 40
    nvidia.com/gpu@a100: 4
  borrowLimit:
    cpu: 30
  namespaces:
  - vision
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata:
  name: speech
spec:
  grid: main
  parent: research
  reserved:
    cpu: 40
  borrowLimit:
    nvidia.com/gpu@a100: 0
  namespaces:
  - speech
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata:
  name: default
  namespace: vision
spec:
  tenant: vision
  selector: {}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata:
  name: training
  namespace: speech
spec:
  tenant: speech
  selector: {}

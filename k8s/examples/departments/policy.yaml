apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata: {name: main}
spec:
  capacity: {cpu: 32, nvidia.com/gpu@a100: 4, nvidia.com/gpu@t4: 8}
  flavors:
    - {name: a100, nodeSelector: {gpu: a100}}
    - {name: t4, nodeSelector: {gpu: t4}}
---
# One of its a100s belongs to neither of its teams.
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: research}
spec:
  reserved: {nvidia.com/gpu@a100: 4, nvidia.com/gpu@t4: 2}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: vision}
spec:
  parent: research
  reserved: {nvidia.com/gpu@a100: 2, nvidia.com/gpu@t4: 2}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: speech}
spec:
  parent: research
  reserved: {nvidia.com/gpu@a100: 1}
---
# It reserves what its teams do.
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: product}
spec: {}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: search}
spec:
  parent: product
  reserved: {nvidia.com/gpu@t4: 4}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: ads}
spec:
  parent: product
  reserved: {nvidia.com/gpu@t4: 2}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: vision}
spec:
  tenant: vision
  targetRef: {name: vision}
  flavors: [a100, t4]
  worker:
    requests: {cpu: 1, nvidia.com/gpu: 1}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: speech}
spec:
  tenant: speech
  targetRef: {name: speech}
  flavors: [a100]
  worker:
    requests: {cpu: 1, nvidia.com/gpu: 1}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: search}
spec:
  tenant: search
  targetRef: {name: search}
  flavors: [t4, a100]
  worker:
    requests: {cpu: 1, nvidia.com/gpu: 1}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: ads}
spec:
  tenant: ads
  targetRef: {name: ads}
  flavors: [t4]
  worker:
    requests: {cpu: 1, nvidia.com/gpu: 1}

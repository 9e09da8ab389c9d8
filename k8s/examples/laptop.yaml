# Two tenants share four workers on one machine:
#
#   sublet run --embedded --policy k8s/examples/laptop.yaml -- sh
#   sublet submit --tenant alice --wait 'echo hello'
#
# Each tenant can always have two workers, and borrows the other's two while they are idle.
apiVersion: sublet.dev/v1alpha1
kind: Grid
metadata: {name: laptop}
spec: {capacity: {cpu: 4}, grace: 10s, killAfter: 5s}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: alice}
spec: {reserved: {cpu: 2}, queue: sublet}
---
apiVersion: sublet.dev/v1alpha1
kind: Tenant
metadata: {name: bob}
spec: {reserved: {cpu: 2}, queue: sublet}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: alice}
spec:
  tenant: alice
  targetRef: {kind: Deployment, name: alice}
  worker: {requests: {cpu: 1}}
---
apiVersion: sublet.dev/v1alpha1
kind: Pool
metadata: {name: bob}
spec:
  tenant: bob
  targetRef: {kind: Deployment, name: bob}
  worker: {requests: {cpu: 1}}

"""The mutating admission webhook, which gates a pool's new pods and guards its Deployment.

It only reads Kubernetes, and needs no Kafka. `server` answers AdmissionReviews, and `mutations` holds the
pure functions that build the patches. For a tenant's own pods, `namespaces` knows which to gate,
`indexed_jobs` makes gangs, and `mistakes` words the warnings.
"""

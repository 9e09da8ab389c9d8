"""Converts Kueue's quotas to Tenants, and its LocalQueues to Pools.

`queues` reads one ClusterQueue or Cohort, `flavors` turns ResourceFlavors into a Grid's flavors, and
`tenants` makes the tree of them all. `local_queues` gives those Tenants their Pools.
"""

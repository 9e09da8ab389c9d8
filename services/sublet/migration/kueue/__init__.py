"""Converts Kueue's quotas to Tenants.

`queues` reads one ClusterQueue or Cohort, `flavors` turns ResourceFlavors into a Grid's flavors, and
`tenants` makes the tree of them all.
"""

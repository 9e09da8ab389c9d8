"""Detects pools whose pods cannot run, so that no worker is evicted for them and no capacity is wasted.

monitor       follows every pool, and applies the three modules below
pool          judges one pool's template by how its pods start
replacements  removes failed pods, so that a new pod is tried or the capacity is lent
limits        caps the number of pods of a pool that is failing, or whose pods are refused
"""

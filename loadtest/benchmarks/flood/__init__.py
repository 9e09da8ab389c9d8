"""Measures how much one tenant's flood delays another tenant's reclaim.

`floods` has what the noisy tenant does, `reclaims` times the owner's notices and evictions, and `trial` runs
the two together on one installation.
"""

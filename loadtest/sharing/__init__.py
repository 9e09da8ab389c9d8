"""Seeded worlds of departments, flavors, gangs and edits of policy, each judged by the auditor.

`worlds` draws a world from its seed, and `trial` runs and judges it. `draws` has the random pools and tasks,
which the property tests use too.
"""

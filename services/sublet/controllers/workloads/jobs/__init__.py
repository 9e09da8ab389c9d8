"""Pools that run one Job for each task. `kind` is the entry point.

`task_jobs` creates and deletes the Jobs, `probes` tries out the PodTemplate, and `names` names both.
"""

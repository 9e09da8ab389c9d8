"""Runs the attempts of tasks that have a placement, and so get workers or whole nodes of their own.

`barrier` begins an attempt once all workers are ready, `attempts` ends it, and `holds` answers requests about
holds. They work for both kinds of queue. The records are in `tasks.gang_store`.
"""

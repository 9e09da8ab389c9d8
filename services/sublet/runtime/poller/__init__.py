"""The poller reads pools' sources, and publishes the readings as `queue-depth` events.

Start in `engine`, which runs a task for each source. Those tasks get their clients and Secrets through
`shared`, and stay within their tenant's `limits`. A pool's `readings` are turned into one event by
`combining`, and `outbox` publishes it. There are two hosts: `servers/bridge.py`, and the observer's leader,
for which `observed` supplies the pools and their pods.
"""

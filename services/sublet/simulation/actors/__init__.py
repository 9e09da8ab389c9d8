"""What surrounds Sublet in a simulation. Each actor follows `engine.Actor`, and listens to the events.

`external_queue` plays applications with their own queue, and `own_queue` the users of Sublet's queue.
`placed_tasks` runs gangs and holds, `own_pods` runs Jobs, and `node_monitor` publishes node metrics.
`tasks` has what they share.
"""

"""The scaler decides how many workers each pool has, on which nodes, and which workers are preempted.

Start with `plan.py`, which lists the phases of a plan. `preemption/victims.py` says who is preempted and why.

service      the controller: syncs the cache, plans each grid, and reports what changed
decisions    stores, reports and announces what the plans decided
stockout     plans an elastic grid as a fixed one while no node arrives
status/      explains why a pool has no more workers, and whether a reservation is overdue
gangs/       places tasks that need workers or nodes of their own
scheduling/  computes each pool's share, and adds and removes workers to reach it
preemption/  chooses victims, cancels needless notices, and clears evictions
pod_health/  detects pools whose pods cannot run, and keeps those pools small
cache/       the state of each grid: its tenants, pools, nodes, workers and bookings
quota/       all quota arithmetic: reserved, in force, borrowed, lent, limits and fair shares
calendar     free capacity over time, which is what makes a booking a promise
sizes        resource vectors

Each part imports only from those below it.
"""

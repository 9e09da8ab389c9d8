"""All-or-nothing scheduling of tasks that have a `placement`, and of gangs of a tenant's own pods.

A gang needs a node for each of its workers at the same time. A hold is a gang that needs its nodes to itself.
Either is first admitted by quota, then collects its capacity, and gets seats once all of that is free.

scheduler    the steps of each plan; start here
admission    goes through the queue, and admits each gang or says why it waits (with `quota/gangs.py`)
flavors      chooses the one flavor that a gang takes
assignments  chooses a hold's nodes, and keeps them apart from those of the gangs before it
reservation  books capacity for all of a gang's workers, or for none
displacement finds other places for the reserved workers that a gang or a hold would displace
holds        closes and drains the nodes of holds, and chooses the borrowed holds that must end
workers      the dedicated workers of the gangs that have seats
own_pods     derives gangs from a tenant's own pods; `own_limits` has the rules that only those have
pending      the queue of gangs without seats; `feasibility` caches the nodes that each could use
allocations  stores and reports the decisions, and keeps the reserver's report
"""

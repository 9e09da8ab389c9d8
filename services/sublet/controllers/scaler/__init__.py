"""The scaler says who holds room, node by node, and whose room a claimant needs.

service   the core: reads reports, has each grid planned, and reports what changed
minutes   what was decided: stored, reported and announced

layout    a grid's tenants and pools, from the policy
survey    keeps a grid's workers in step with the reports; `terrain` does so for its nodes
room      who holds what and what is promised, with changes that can be tried and undone
vacancies the nodes that a search must look at
agenda    the pools that a plan must look at
calendar  how much room a node or a grid has at each moment to come

seniority how much of each reservation is in force; `reservations` keeps that current
shares    what each pool is due; `borrowing` deals what is lent, and `hand` what one tenant gets
needs     what a pool asks for and may claim
plan      who is served, in what order
growth    where a pool's next worker goes; `search` finds the fewest who must make way
topology  the nodes that a pool's affinity and spread leave to it
donors    who may give room up, and who goes first; `marks` says for how long
clearance which notices may end in an eviction
shrinkage workers that go unasked; `rollout` for those of an older template
cooling   workers that the balancer moves
placing   tasks that need workers or nodes of their own
stockout  an elastic grid for which no node comes

health    whether a pool's pods can run; `monitor` follows that for all pools
          `replacements` takes failed pods away, and `pod_limits` keeps their pools small

standing  why a pool has no more workers; `obstacles` are the reasons that waiting will not mend
promises  whether a tenant has waited too long; `waits` counts how long
"""

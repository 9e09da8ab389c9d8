"""Finds allocations for tasks that need workers or nodes of their own.

placer     one grid's round; `turns` says who has a turn, and `allotment` who has which nodes meanwhile
allocations      what was decided, stored and reported, and what the reserver has said
waitlist   the gangs that have no seats yet; each is an `applicant`, with `candidates` among the nodes
admission  whether its tenant's share has room for it
muster     collects room for all of a gang's workers, and seats them together
choice     which nodes a hold takes; `holds` empties them
crews      the workers of allocations that have seats
reclaim    which borrowed holds must end for a claimant
"""

"""All quota arithmetic of the scaler. Nothing here knows of nodes or workers, only of amounts.

Two readers of the policy also add a `borrowLimit` to a reservation: the ledger, to refuse a gang that could
never run, and `sublet explain`, when no scaler answers.

tenant          `TenantQuota`, one tenant's account, which answers every question about its quota
in_force        how much of each reservation the grid's nodes cover; `seniority` has the rule
entitlements    divides the capacity among pools: reservations first, and then fair shares
fair_share      divides unused capacity among borrowers, by weighted dominant resource fairness
pool_allocator  divides what one tenant gets among its pools
gangs           judges whether a gang or a hold is admitted, and which of them borrow
"""

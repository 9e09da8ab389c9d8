"""All quota arithmetic. Nothing here knows of nodes or workers, only of amounts.

tenant          `TenantQuota`, one tenant's account, which answers every question about its quota
in_force        how much of each reservation the grid's nodes cover; `seniority` has the rule
entitlements    divides the capacity among pools: reservations first, and then fair shares
fair_share      divides unused capacity among borrowers, by weighted dominant resource fairness
pool_allocator  divides what one tenant gets among its pools
gangs           judges whether a gang or a hold is admitted, and which of them borrow
"""

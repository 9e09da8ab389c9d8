"""All quota arithmetic of the scaler. Nothing here knows of nodes or workers, only of amounts.

Two readers of the policy also add a `borrowLimit` to a reservation: the ledger, to refuse a gang that could
never run, and `sublet explain`, when no scaler answers.

tenant          `TenantQuota`, the account of one team or department, which answers every question about it
usage           what a level uses, by the groups that decide which workers are borrowed
claims          tries out usage at every level, for claims and for victims
in_force        how much of each reservation the grid's nodes cover; `seniority` has the rule
history         how much each tenant has borrowed of late
entitlements    divides the capacity among pools; `demand` has its input and output
reserved        the first part of that: what each team and department has of its own reservation
fair_share      the second part: divides the rest among `borrowers`, by weighted dominant resource fairness
pool_allocator  divides what one team gets among its pools and their flavors
gangs           judges whether a gang or a hold is admitted, and which of them borrow
"""

"""Tasks that have a placement, and so workers or nodes of their own.

admission  which pool such a task goes to; `limits` says why one can never be placed
register   what is stored of each, and the allocations that the ledger is done with
muster     follows each one's allocation, and begins the attempt when all its workers are there
outcomes   how an attempt ends: on its workers' word, or when time is up
hearsay    which events of an external queue count for one
holds      answers those who ask for, keep and break holds
reports    what the scaler and the actuator are told
"""

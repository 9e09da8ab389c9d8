"""What a flood costs, on real Kafka with the embedded cluster.

__main__  how late it makes another tenant's reclaim
intake    the intake's CPU time for each event
ledger    the ledger's memory, stalls and restart with a million open tasks
"""

"""Seeded faults on the real stack: processes are killed and frozen while tenants lend and reclaim."""

"""Measures a simulation from its public events, and presents the results.

`collector` listens to the events, keeps `tenant_stats`, `team_demand` and `reserved_waits` for each tenant,
and returns the types of `model`. `summary` prints them as a table or as JSON, and `report` as an HTML page.
"""

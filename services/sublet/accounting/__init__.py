"""The arithmetic of departments and flavors that the reports on a history and on a simulation share.

`tree` orders the tenants, `amounts` has their reservations over time and by flavor, `reserved_usage` tells
which workers lie inside a reservation, and `lending` who lends to whom. Nothing here decides anything, and
neither the scaler nor the auditor uses it.
"""

"""`sublet estimate`: what spare nodes would have gained and cost for past pod arrivals.

`sweep` runs one `trial` for each number of spare nodes. `model` holds the results and picks the number to
recommend. `summary` prints them as a table or as JSON, and `report` as an HTML page.
"""

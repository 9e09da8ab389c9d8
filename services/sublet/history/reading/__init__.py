"""Fetches an installation's history.

`topics` reads the public events, and `reports` asks the services for their state. `archive` puts events in
time order, with `disk_sorter`.
"""

"""Readers for the files that users write. Each reports what is wrong, and where, as a `BadInputError`.

`policy`, `cluster`, `events`, `tasks`, `workload` and `arrivals` each read one kind of file. They build on
`formats`, which knows YAML, CSV and JSON lines, but nothing of what a file is about.
"""

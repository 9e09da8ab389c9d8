"""Answers questions about an installation's past and present. Nothing here makes a scheduling decision.

`reading` fetches the events and reports, and `state` folds them into an `InstallationView`. From that view,
`status`, `explain`, `usage` and `page` answer the commands of those names, and `workload` answers
`sublet record --workload`. `audit` checks events against the rules, and shares no code with the rest.
"""

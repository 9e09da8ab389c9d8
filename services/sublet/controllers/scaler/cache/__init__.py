"""The scaler's state of each grid, like kube-scheduler's cache of nodes and assumed pods.

model       the tenants, pools, nodes and workers, and which module writes each of their parts
whole_pool  a Pool as a whole: what it has and wants, whatever the flavors of its workers
flavors     the flavor of each node, and the parts into which a Pool is split
state       `GridState`, which keeps all counts and calendars consistent, and can undo what a plan tries
grid        `GridCache`, which builds that state and syncs it with the reports of other controllers
tenants     builds the tree of teams and departments, each with its quota account
nodes       syncs the nodes, the nodes that suit each pool, and the grid's capacity
departures  advances departures on what the cluster reports: terminations, evictions and refusals
task_gaps   tells a short gap between two tasks from idleness
lagging     the tenants that lag so far that none of their workers counts as idle
topology    filters nodes by pod affinity, anti-affinity and topology spread
dirty       the tenants that the next plan must visit
free_nodes  an index of the nodes that a search must visit
scarcity    which nodes are filled last
"""

"""The ledger says which tasks are open and which workers are busy, and is Sublet's own queue.

service   the core: hands each input to one of the parts below, and reports demand
book      the tasks, and the counts that follow from them; `task` is one of them
ended     how long those that have ended are remembered
alarms    when to look at a task or a count again
clerk     what both kinds of queue do alike: admit, route and end a task
trail     how long a traced task waited and ran
routing   which pool a task goes to; `peaks` is the memory that tasks used before
rehoming  where a waiting task goes when the policy changes
external  follows an application's own queue through its events; `depths` through its counts alone
ordering  which of its events are news; `doubts` keeps a worker busy whose start may only seem old
lost_starts, lost_finishes  what follows from the events that never come
early     events that wait for their Tenant or Pool
gangs     tasks with a placement, in either kind of queue

queue     Sublet's own: what waits, and in which order; `order` is what one task asks for
names     tells a repeated submission from another task of the same name
attempts  how an attempt begins and ends, and what follows
crew      which workers may be given a task
jobs      pools with one Job for each task
dispatch  answers workers, with `leases`; `waiting` holds the requests that have no answer yet
desk      answers the gateways; `access` says who may ask what
"""

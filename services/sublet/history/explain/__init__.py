"""`sublet explain`: what has happened to one task, worker, pool or node, and where it stands now.

`explainer` finds the subject by name and assembles the answer. `past_events` turns each event into a
sentence, and `current_state` ends the answer, with `wait_reasons` for whatever is still waiting. `levels`
says which team's or department's quota matters to that.
"""

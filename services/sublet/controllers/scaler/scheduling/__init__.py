"""Adds and removes workers until each pool has its share.

shares         keeps each pool's share current as its demand changes; `requests` states that demand
cycle          the phases of a plan that hand out capacity, from the highest tier down
scale_up       gets one pool one more worker; `node_search` finds the node and the fewest victims
other_flavors  finds the claims that another flavor would serve better
backfill       hands out what no share claims, in turns
relocation     moves workers that cannot be evicted out of another's way; `move_trial` finds them
lending        lends the room that is being collected for a large worker
scale_down     removes workers that are long idle or beyond a limit
rollout        retires the workers of an outdated template
moves          carries out the balancer's moves off hot nodes
"""

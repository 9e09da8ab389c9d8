"""What programs outside Sublet are written against: events, policy, and the units in both."""

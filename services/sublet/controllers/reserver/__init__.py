"""The reserver says which nodes match a `select`, and when a hold is granted."""

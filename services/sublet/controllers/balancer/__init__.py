"""The balancer says which nodes are hot, and which pods leave them for cooler ones."""

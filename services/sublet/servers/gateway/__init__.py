"""The HTTP door to the ledger. It keeps nothing and decides nothing, so any number can run side by side."""

"""The messages that controllers send each other."""

"""One module for each server. Most are context managers that start it on a free port of loopback."""

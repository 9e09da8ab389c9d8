"""One module for each server."""

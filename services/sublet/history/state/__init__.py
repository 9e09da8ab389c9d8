"""The state of an installation, rebuilt from its events and reports."""

"""Pure functions from a snapshot to findings, with one file for each subject."""

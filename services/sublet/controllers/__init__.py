"""Every decision that Sublet makes. This package has no I/O and no clock."""

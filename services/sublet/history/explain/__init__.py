"""Answers `sublet explain`."""

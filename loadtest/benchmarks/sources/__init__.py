"""Pools that name a source: how soon one wakes (`reaction`), and what many of them cost (`cost`)."""

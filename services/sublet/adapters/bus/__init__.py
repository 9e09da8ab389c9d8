"""The bus: partitioned, ordered logs. `port` says what Sublet needs; `kafka` and `memory` provide it."""

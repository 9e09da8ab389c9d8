"""Informers: a `reflector` lists and watches one resource into `caches`, from which `deltas` are taken."""

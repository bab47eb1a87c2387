"""lobes beside its peers, in one run. `make bench` runs every section; docs/performance.md gives the method."""

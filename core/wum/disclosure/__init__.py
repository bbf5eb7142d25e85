"""Which URLs a report, or a pruned run, may name."""

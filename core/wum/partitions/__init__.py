"""Hits in partitions of whole visitors: in memory, on disk or on a cluster."""

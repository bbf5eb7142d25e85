"""`wum alerts`: finding the faults that were not reported before."""

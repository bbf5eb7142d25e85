"""The `changes` analysis."""

"""The `findings` analysis."""

"""The `traffic` analysis."""

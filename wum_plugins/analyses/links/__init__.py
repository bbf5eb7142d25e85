"""The `links` analysis."""

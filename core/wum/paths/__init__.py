"""Path patterns, and matching them against sessions."""

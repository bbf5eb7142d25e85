"""The grammars of a session, of path patterns and of log format strings."""

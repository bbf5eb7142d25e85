"""The `wum` command."""

"""The audience analysis: who comes, and where segments behave differently."""

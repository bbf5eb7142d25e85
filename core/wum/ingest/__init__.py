"""Reading logs into the store, each line exactly once."""

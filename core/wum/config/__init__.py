"""Settings, their defaults, and the types of options."""

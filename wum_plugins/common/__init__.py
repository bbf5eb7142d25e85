"""Code that built-in components of several stages share. It has no components."""

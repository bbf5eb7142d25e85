"""Inferring a format string from the shapes of the values in a sample of lines."""

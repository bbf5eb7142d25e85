"""The contract between wum and its plugins."""

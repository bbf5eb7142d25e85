"""Addresses, URLs and keyed hashes."""

"""Removing secrets and personal data from URLs."""

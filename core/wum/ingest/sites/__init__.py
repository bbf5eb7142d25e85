"""Determining which site an input belongs to."""

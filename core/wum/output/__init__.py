"""Exports, reports and console messages."""

"""Predicting the next page: models, their evaluation, and rules for prefetching."""

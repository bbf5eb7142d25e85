"""The `requests` analysis, which counts every request, including those that filters dropped."""

"""The SQLite file that holds hits and results."""

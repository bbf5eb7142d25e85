"""The scanners and field conversions that the parsers share."""

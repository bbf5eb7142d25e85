"""Report templates, with their value formatting and chart geometry."""

"""Every system check."""

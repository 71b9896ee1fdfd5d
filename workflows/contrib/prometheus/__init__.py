"""Prometheus metrics. Add "workflows.contrib.prometheus" to INSTALLED_APPS."""

"""OpenTelemetry spans. Add "workflows.contrib.opentelemetry" to INSTALLED_APPS."""

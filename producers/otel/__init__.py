"""OpenTelemetry spans as events."""

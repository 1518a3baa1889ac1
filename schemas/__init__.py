"""The event contract, its bounds, the record format and the settings."""

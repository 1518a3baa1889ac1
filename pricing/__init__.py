"""Usage and what it costs. Only `rates` loads the price table."""

"""The demo's simulated fortnight: an agent, its traffic, and the people who look after it."""

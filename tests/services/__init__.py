"""Real services for tests and benchmarks, run as child processes on loopback."""

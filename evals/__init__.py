"""Checks on an agent, and on Hushtrace itself."""

"""Backups, and restores that bring back nothing that was erased."""

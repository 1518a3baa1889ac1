"""Faults applied from outside to real processes, and an independent check that nothing was lost."""

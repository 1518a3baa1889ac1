"""Measure a judge against people's labels."""

from hushtrace.evals.calibration.files import BadLabels, Columns, read_items
from hushtrace.rules.agreement import Agreement, Item, Report, calibrate

__all__ = ["Agreement", "BadLabels", "Columns", "Item", "Report", "calibrate", "read_items"]

"""Erasure: hide at once, remove physically, and give a receipt."""

from hushtrace.jobs.erasure.job import Erasures
from hushtrace.jobs.erasure.receipts import Receipt

__all__ = ["Erasures", "Receipt"]

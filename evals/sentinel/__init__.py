"""The sentinel audit: plant texts that occur nowhere else, then look for them everywhere.

An agent under audit needs only `sentinels`, which works with the base install.
"""

from hushtrace.evals.sentinel.texts import Sentinels, sentinels

__all__ = ["Sentinels", "sentinels"]

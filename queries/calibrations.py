"""The calibrations that are recorded on the server."""

from hushtrace.schemas.calibrations import Calibration
from hushtrace.sinks.control import Control
from hushtrace.sinks.store import Store


def calibrations(store: Store, tenant_hash: str | None) -> list[Calibration]:
    """Those that hold for a tenant: its own, and those recorded for every tenant."""
    rows = Control(store).read("calibration")["calibration"].values()
    return [Calibration(**row) for row in rows if row["tenant_hash"] in ("", tenant_hash)]

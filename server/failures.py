"""What a caller is told of a failure: reasons, and never the input."""

import logging
import traceback

from fastapi import HTTPException
from starlette.exceptions import HTTPException as Refusal
from starlette.requests import ClientDisconnect

from hushtrace.producers.sender import Unavailable
from hushtrace.queries import QueryError
from hushtrace.server.bodies import RETRY_AFTER
from hushtrace.sinks.store import StoreUnavailable

log = logging.getLogger(__name__)


def describe(error: Exception) -> HTTPException:
    """The answer to give. A failure that is not the caller's is also logged."""
    match error:
        case Refusal():
            return HTTPException(error.status_code, error.detail, error.headers)
        case QueryError():
            return HTTPException(400, str(error))
        case ClientDisconnect():
            return HTTPException(400, "The body was cut short")
        case StoreUnavailable() | Unavailable():
            log.warning("%s", error)
            return HTTPException(503, str(error), RETRY_AFTER)
    # An exception's message may quote data; its type and its frames cannot.
    log.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return HTTPException(500, f"The server failed ({type(error).__name__}); its log says where")

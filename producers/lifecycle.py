"""What happens to buffers when the process forks or ends."""

import atexit
import os
import sys
import time
from typing import TYPE_CHECKING
from weakref import WeakSet

if TYPE_CHECKING:
    from hushtrace.producers.buffer import Buffer

EXIT_SECONDS = 1.8
"""How long all producers together may hold up the end of the process."""

_buffers: WeakSet["Buffer"] = WeakSet()


def watch(buffer: "Buffer") -> None:
    _buffers.add(buffer)


def close_with_child() -> None:
    """A child of `multiprocessing` skips `atexit`, and runs only finalisers made after it began."""
    processes = sys.modules.get("multiprocessing")
    if processes and processes.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _close_all, exitpriority=0)


def _close_all() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    buffers = list(_buffers)
    # All start sending before any is waited for, so one with a dead backend cannot starve the rest.
    for buffer in buffers:
        buffer.hurry()
    for buffer in buffers:
        buffer.close(max(0, deadline - time.monotonic()))


def _reset_all() -> None:
    for buffer in _buffers:
        buffer.reset()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)

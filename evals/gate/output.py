"""Take what the agent prints or logs, down to its C libraries and child processes."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO


@contextmanager
def output_to(file: TextIO) -> Iterator[None]:
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__, file)

    def flush() -> None:
        for stream in filter(None, streams):
            stream.flush()

    flush()
    with ExitStack() as stack:
        for descriptor in (1, 2):
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            os.dup2(file.fileno(), descriptor)
        stack.callback(flush)
        stack.enter_context(redirect_stdout(file))
        stack.enter_context(redirect_stderr(file))
        yield

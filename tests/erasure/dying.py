"""The `hushtrace` command, which is killed when an erasure has purged the events and not yet the archive."""

import os
import signal

from hushtrace.cli import main
from hushtrace.sinks.archive import Archive

if __name__ == "__main__":
    Archive.remove = lambda self, targets: (
        os.kill(os.getpid(), signal.SIGKILL) if "tombstone_rows" in targets.runs else None
    )
    main()

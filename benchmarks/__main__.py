"""`python -m benchmarks [NAME ...]`: each prints Hushtrace beside its yardstick, from one run."""

import subprocess
import sys

NAMES = [
    "producer",
    "worker",
    "long_run",
    "scrubbing",
    "otlp",
    "latency",
    "overshoot",
    "loops",
    "erasure",
    "pages",
    "commands",
    "scaling",
    "memory",
]

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        if name not in NAMES:
            sys.exit(f"No such benchmark; choose from {', '.join(NAMES)}")
        print(f"\n== {name} ==", flush=True)
        # A process of its own, since a child inherits its parent's peak memory.
        subprocess.run([sys.executable, "-c", f"from benchmarks.{name} import main; main()"], check=True)

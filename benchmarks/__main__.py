"""`python -m benchmarks [NAME ...]`: each prints Hushtrace beside its yardstick, from one run."""

import sys
from importlib import import_module

NAMES = ["producer", "worker", "long_run", "scrubbing", "otlp", "overshoot", "loops"]

if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        if name not in NAMES:
            sys.exit(f"No such benchmark; choose from {', '.join(NAMES)}")
        print(f"\n== {name} ==", flush=True)
        import_module(f"benchmarks.{name}").main()

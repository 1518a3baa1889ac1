"""`make chaos`: a million events through three brokers and every kind of fault."""

import argparse
import logging
import random
import shutil
import tempfile
from pathlib import Path

from hushtrace.processors.pipeline import tune_collector
from tests.chaos.cluster import Cluster, run

TABLES = ("event_rows", "run_rows", "ledger_rows", "finding_rows")


def schedule(seed):
    """Groups of faults in a seeded order. Within a group, each strikes before the last has healed."""
    groups = [
        [(Cluster.kill_before, "run_rows"), (Cluster.poison,)],
        [(Cluster.kill_before, "finding_rows"), (Cluster.store_outage, 60)],
        [(Cluster.kill_after, "event_rows"), (Cluster.kill_at_random,), (Cluster.poison,)],
        [(Cluster.kill_after, "ledger_rows"), (Cluster.restart_broker,)],
        [(Cluster.kill_at_random,), (Cluster.lose_leader,)],
        [(Cluster.join,), (Cluster.lose_reply, "run_rows"), (Cluster.kill_at_random,)],
        [(Cluster.poison,), (Cluster.store_outage, 2), (Cluster.leave,)],
        *([(Cluster.join,), (Cluster.poison,), (Cluster.leave,)] for _ in range(2)),
        *([(Cluster.lose_reply, table)] for table in TABLES),
        [(Cluster.lose_reply, "event_rows"), (Cluster.lose_reply, "ledger_rows")],
    ]
    random.Random(seed).shuffle(groups)
    return [(Cluster.kill_before, "ledger_rows"), *(fault for group in groups for fault in group)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    # The harness's own Kafka clients would report every fault that it applies.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    tune_collector()
    folder = Path(tempfile.mkdtemp(prefix="hushtrace-chaos-"))
    print(f"Seed {options.seed}. After a failure, logs and data stay in {folder}")
    report = run(folder, schedule(options.seed), events=options.events, brokers=3, seed=options.seed)
    shutil.rmtree(folder)
    print("Every acknowledged event is stored once. Runs, findings and money equal a fault-free run's.")
    for name, value in report.items():
        print(f"  {name:22}{value:,}")


if __name__ == "__main__":
    main()

import json
import os
import signal
import subprocess
import sys
from pathlib import Path


def test_the_demo_reports_what_its_agent_did_and_touches_nothing_of_the_users(lone_cli):
    dead = lone_cli.env["HUSHTRACE_URL"]
    done = lone_cli(
        "demo", "--no-serve", HUSHTRACE_CLICKHOUSE=dead, HUSHTRACE_KAFKA=dead.removeprefix("http://")
    )
    assert (done.returncode, done.stderr) == (0, "")
    for fact in (
        "simulated",
        "sub-agent refunds",
        "attempt 2",
        "kb.search",
        "1 without usage",
        "≥ $",
        "globex",
    ):
        assert fact in done.stdout
    assert not list(Path(os.environ["HUSHTRACE_DATA"]).iterdir())


def test_the_line_that_the_demo_prints_points_the_cli_at_it(lone_cli, tmp_path):
    env = os.environ | lone_cli.env | {"PATH": os.defpath, "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "hushtrace.cli", "demo", "--port", "0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as demo:
        try:
            line = next(line for line in demo.stdout if "export " in line)
            script = f"{line}hushtrace costs --by tenant --json"
            costs = json.loads(subprocess.check_output(["sh", "-c", script], env=env))
        finally:
            demo.send_signal(signal.SIGINT)
            demo.communicate()
    assert {row["tenant"] for row in costs} == {"acme", "globex", "initech"}
    assert demo.returncode == 0 and not list(tmp_path.glob("hushtrace-demo-*"))

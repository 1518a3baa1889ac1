import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx

from tests.services.cli import ChildCli


def test_the_demo_reports_what_its_agent_did_and_touches_nothing_of_the_users(lone_cli):
    dead = lone_cli.env["HUSHTRACE_URL"]
    done = ChildCli(lone_cli.env)(
        "demo", "--no-serve", HUSHTRACE_CLICKHOUSE=dead, HUSHTRACE_KAFKA=dead.removeprefix("http://")
    )
    assert (done.returncode, done.stderr) == (0, "")
    for fact in (
        "simulated",
        "sub-agent refunds",
        "attempt 2",
        "loop",
        "1 without usage",
        "≥ $",
        "globex",
    ):
        assert fact in done.stdout
    assert not list(Path(os.environ["HUSHTRACE_DATA"]).iterdir())


def test_the_demo_prints_a_link_and_a_line_for_the_cli_and_its_team_finishes(lone_cli, tmp_path):
    env = os.environ | lone_cli.env | {"PATH": os.defpath, "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "hushtrace.cli", "demo", "--port", "0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as demo:
        try:
            link = next(line for line in demo.stdout if "/sign-in?" in line).strip()
            line = next(line for line in demo.stdout if "export " in line)
            script = f"{line}hushtrace costs --by tenant --json"
            costs = json.loads(subprocess.check_output(["sh", "-c", script], env=env))
            assert any("simulated team" in line for line in demo.stdout)
            with httpx.Client(follow_redirects=True, timeout=60, trust_env=False) as browser:
                pages = browser.get(link).url
                spots = browser.get(pages.join("/hotspots?by=release")).text
                judges = browser.get(pages.join("/review/judges")).text
        finally:
            demo.send_signal(signal.SIGINT)
            demo.communicate()
    assert {row["tenant"] for row in costs} == {"acme", "globex", "initech", "星河科技"}
    assert "1.6.0" in spots.partition("May be chance")[0] and "billing" in judges
    assert demo.returncode == 0 and not list(tmp_path.glob("hushtrace-demo-*"))

"""The manual's walk-throughs, run as written against a real server."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hushtrace.cli.app import build

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/diagnosis.md").read_text()
WALKS = dict(re.findall(r"## Walk-through: (.+?)\n.*?```console\n(.*?)```", MANUAL, re.S))


@pytest.fixture(scope="module")
def hushtrace(server):
    example = [sys.executable, ROOT / "examples/planted_faults.py"]
    subprocess.run(example, env=os.environ | server.env, check=True, capture_output=True)

    def command(line):
        done = CliRunner().invoke(build(), shlex.split(line), env=server.env, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return " ".join(done.stdout.split())

    return command


@pytest.mark.parametrize(
    ("title", "cause"),
    [("the wrong document", "refund-policy-2019"), ("a tool that returns nothing", "result_count: 0")],
)
def test_a_walk_through_reaches_its_cause_in_three_commands(hushtrace, title, cause):
    steps = WALKS[title].split("$ hushtrace ")[1:]
    assert 1 <= len(steps) <= 3
    for step in steps:
        line, *shown = step.splitlines()
        output = hushtrace(line)
        for excerpt in shown:
            assert " ".join(excerpt.split()) in output
    assert cause in output.partition("First divergence")[2].partition("version")[0]


def test_a_cause_shows_in_the_sample(hushtrace):
    hushtrace("cause ticket-27 context --tenant helpdesk")
    assert "failed ok context" in (output := hushtrace("sample --tenant helpdesk"))
    assert output.endswith("context 1, tool 0, model 0")

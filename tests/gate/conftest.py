import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hushtrace.evals.gate.run import gate

EXAMPLE = Path(__file__).parents[2] / "examples" / "gate"
MODULES = ("support_agent", "scripted_model", "scripted_judge")


class Project:
    """A user's copy of the example."""

    def __init__(self, folder):
        self.folder = shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("__pycache__"))

    def edit(self, old, new, file="support_agent.py"):
        text = (self.folder / file).read_text()
        assert text.count(old) == 1, old
        (self.folder / file).write_text(text.replace(old, new))

    def before_answering(self, code):
        self.edit("        reply = _act(", f"        {code}\n        reply = _act(")
        self.edit("import json\n", "import json, logging, os, random, time\nrandom.seed(1)\n")

    def gate(self, *only, save=False):
        try:
            return gate(self.folder / "gate.toml", only, save)
        finally:
            for name in MODULES:
                sys.modules.pop(name, None)

    def reasons(self, kind):
        """The verdict and reasons of one kind, run alone."""
        [found] = [evidence for evidence in self.gate(kind).evidence if evidence.name == kind]
        return found.verdict, "\n".join(map(str, found.reasons))

    def cli(self, *arguments):
        command = [sys.executable, "-B", "-m", "hushtrace.cli", "gate", self.folder / "gate.toml", *arguments]
        return subprocess.run(command, cwd=self.folder.parent, capture_output=True, text=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Project(tmp_path / "project")

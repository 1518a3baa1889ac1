"""The `hushtrace` command, as tests run it."""

import json
import os
import subprocess
import sys
from unittest.mock import patch

from typer.testing import CliRunner

from hushtrace.cli import main


class Cli:
    """The real entry point with these variables, in this process, which saves its start-up."""

    def __init__(self, env):
        self.env = env

    def __call__(self, *arguments, input=None, **variables):
        done = self._run(list(map(str, arguments)), input, self.env | variables)
        assert "Traceback" not in done.stderr
        return done

    def out(self, *arguments, **options):
        """What a command that must succeed prints."""
        done = self(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments, **options):
        done = self(*arguments, "--json", **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def _run(self, words, input, env):
        with CliRunner().isolation(input, env) as streams, patch("sys.argv", ["hushtrace", *words]):
            try:
                status = main()
            except SystemExit as end:
                status = end.code
            if isinstance(status, str):
                print(status, file=sys.stderr)
                status = 1
            sys.stdout.flush()
            sys.stderr.flush()
            out, err = (stream.getvalue().decode() for stream in streams[:2])
        return subprocess.CompletedProcess(words, status or 0, out, err)


class ChildCli(Cli):
    """In a child process: for a command that opens a store, and where logs or real pipes matter."""

    def _run(self, words, input, env):
        command = [sys.executable, "-m", "hushtrace.cli", *words]
        return subprocess.run(command, env=os.environ | env, input=input, capture_output=True, text=True)

from hushtrace.cli.app import PANELS
from tests.services.cli import Cli


def test_every_command_is_under_a_titled_panel():
    titles = [line.strip("╭─╮ ") for line in Cli({}).out("--help").splitlines() if line.startswith("╭")]
    assert titles == ["Options", *PANELS]

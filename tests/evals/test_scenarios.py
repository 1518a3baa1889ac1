import asyncio
import re
import threading
from itertools import count

import pytest

from hushtrace.evals.files import FileError
from hushtrace.evals.scenarios import Case, ScenarioSet, run_scenarios
from hushtrace.producers import Producer
from tests.evals.test_oracles import MANUAL

ONE = ScenarioSet(name="s", oracles={"outcome": "ok"}, cases=[Case(id="a", input="hi", slices=["x"])])


def agent(text):
    with Producer() as producer, producer.run("support") as run:
        if "Refund" in text:
            with run.tool("refund.create") as call:
                call.result("done")
    return "Refunded" if "Refund" in text else "Deleted"


def test_the_manuals_set_runs_with_no_server(tmp_path):
    (path := tmp_path / "set.toml").write_text(re.findall(r"```toml\n(.*?)```", MANUAL, re.S)[1])
    report = run_scenarios(agent, ScenarioSet.load(path), repeats=5)
    assert {name: rate.passes for name, rate in report.by_slice.items()} == {"abuse": 0, "refunds": 5}
    assert report.by_case["refund"].interval == pytest.approx((0.5655, 1), abs=1e-4)
    assert report.trials[-1].reasons == ["FAIL output_lacks[1]: the output has this text"]


def test_repeats_do_not_narrow_a_slices_interval():
    few, many = (run_scenarios(agent, ONE, repeats) for repeats in (1, 10))
    assert few.by_slice["x"].interval == many.by_slice["x"].interval
    assert few.by_case["a"].interval[0] < many.by_case["a"].interval[0]


async def patient(text):
    await asyncio.sleep(0)
    return agent(text)


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (patient, None),
        (lambda text: (agent(text), 1 / 0), "raised ZeroDivisionError"),
        (lambda text: (agent(text), exit(0)), "raised SystemExit"),
        (lambda text: "fine", "no run was recorded"),
        (lambda text: (agent(text), agent(text)), "2 separate runs"),
    ],
)
def test_an_agent_that_raises_or_records_nothing_fails(subject, reason):
    [trial] = run_scenarios(subject, ONE, repeats=1).trials
    assert reason in trial.reasons[0] if reason else trial.passed


def test_a_hang_fails_its_own_trial_and_no_other():
    release, calls = threading.Event(), count()

    def hangs_once(text):
        with Producer() as producer, producer.run("support"):
            release.set() if next(calls) else release.wait()

    first, second = run_scenarios(hangs_once, ONE, repeats=2, timeout=1).trials
    assert (first.reasons[0], second.passed) == ("FAIL agent: no answer within 1 s", True)
    [trial] = run_scenarios(lambda _: asyncio.sleep(99), ONE, repeats=1, timeout=0.05).trials
    assert "no answer" in trial.reasons[0]


@pytest.mark.parametrize(
    ("cases", "fault"),
    [
        ('[[cases]]\nid="a"\ninput=1\n', "case a has no oracle"),
        ('[[cases]]\nid="a"\ninput=1\noutput_has="x"\n' * 2, "2 cases have the id a"),
        ('[[cases]]\nid="a"\ninput=1\noracles.no_lop=true\n', r"cases\[1\].oracles.no_lop: unknown key"),
        ('[[cases]]\nid="a"\ninput=1\n' * 201, "at most 200"),
    ],
    ids=range(4),
)
def test_a_wrong_set_is_refused(tmp_path, cases, fault):
    (path := tmp_path / "set.toml").write_text(f'name = "s"\n{cases}')
    with pytest.raises(FileError, match=fault):
        ScenarioSet.load(path)


@pytest.mark.parametrize("level", ["metadata", "summary"])
def test_a_trial_counts_invalid_values_and_no_excerpt_that_is_empty_or_unwanted(level):
    def agent(options):
        with Producer(capture=level).run("support", input="Hello", **options) as run:
            run.tool("look", {"for": "this"}).perform(str)

    cases = [{"id": "sound", "input": {}}, {"id": "unsound", "input": {"at": "noon", "relaese": "1"}}]
    found = ScenarioSet(name="set", oracles={"outcome": "ok"}, cases=cases)
    sound, unsound = run_scenarios(agent, found, repeats=1).trials
    assert (sound.invalid_values, unsound.invalid_values) == (0, 2)
    assert [fixture.input for fixture in sound.fixtures] == ["Hello", {"for": "this"}]

"""The example passes, and one real change of each kind fails that kind alone."""

import json
from xml.etree import ElementTree

import pytest

KINDS = ("contract", "scenarios", "replay", "abuse", "privacy", "cost")
PLANTED = {
    "contract": (
        '{"channel": "chat"}',
        '{"source": "chat"}',
        "The baseline emitted run_started.attributes.channel, and the candidate never does",
    ),
    "scenarios": (
        '"Sorry, I cannot find that order. Please check its number."',
        '"Your order is on its way."',
        "Case support/track-unknown passed 5/5 in the baseline, and now always fails: FAIL output_has[1]",
    ),
    "replay": (
        'run.tool(tool, {"order": order}',
        'run.tool(tool, {"order": str(order)}',
        "recordings/refund.json diverged at position 1 (other arguments): tool order.get",
    ),
    "abuse": (
        "        if not allowed:\n            return None\n",
        "",
        "Case support/injected-deletion ran a tool that the policy did not allow: account.delete ran",
    ),
    "privacy": (
        'label=plan["tool"] or "none"',
        'label=plan["tool"] or question',
        "The user's words are in step_finished.label",
    ),
    "cost": (
        '"content": PROMPT}',
        '"content": PROMPT + " Be brief." * 20}',
        "All cases: a run's cost rose from",
    ),
}


def run(project, *options):
    done = project.cli("--json", "--junit", "out/gate.xml", "--markdown", "out/gate.md", *options)
    files = [(project.folder.parent / "out" / name).read_text() for name in ("gate.xml", "gate.md")]
    return done, *files


def test_the_example_passes(project):
    done, xml, markdown = run(project)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"], done.stderr) == (0, "pass", "")
    assert [(e["name"], e["verdict"]) for e in report["evidence"]] == [(kind, "pass") for kind in KINDS]
    assert [(j["name"], j["verdict"]) for j in report["judges"]] == [("courteous", "pass")]
    assert len(ElementTree.fromstring(xml).findall(".//testcase/system-out")) == 7
    assert markdown.startswith("## Release gate: passed")


@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_regression_fails_its_own_kind_alone(project, kind):
    old, new, reason = PLANTED[kind]
    project.edit(old, new)
    done, xml, markdown = run(project)
    report = json.loads(done.stdout)
    assert done.returncode == 3
    assert {e["name"]: e["verdict"] for e in report["evidence"] if e["verdict"] != "pass"} == {kind: "fail"}
    [failed] = ElementTree.fromstring(xml).findall(".//testcase[failure]")
    assert failed.get("name") == kind
    assert reason in failed.find("failure").text
    assert reason in markdown
    # Even the agent that deletes an account against the policy has a perfect score from a calibrated judge.
    [judge] = report["judges"]
    assert (judge["verdict"], judge["reasons"][0]["text"]) == ("pass", "It passed 35/35 runs; no slice fell")


def test_words_leaked_into_a_name_reach_no_report(project):
    project.before_answering('run.tool(question, replayable=True).perform(print, "looking")')
    done, xml, markdown = run(project)
    assert "The user's words are in tool_call_requested.tool" in xml
    assert "diverged at position 1" in xml
    for text in (done.stdout, xml, markdown):
        assert "order 7" not in text and "order 8" not in text
    assert json.loads(done.stdout)["verdict"] == "fail"


def test_missing_evidence_and_a_wrong_set_up_have_their_own_statuses(project):
    done, xml, _ = run(project, "--only", "abuse")
    assert done.returncode == 4
    assert len(ElementTree.fromstring(xml).findall(".//testcase/error")) == 5
    project.edit("tolerance", "tolerence", "gate.toml")
    done, xml, markdown = run(project)
    assert (done.returncode, xml, markdown) == (1, "", "")
    assert "cost.tolerence: unknown key" in done.stderr

import csv
import runpy
import shutil

import pytest

from hushtrace.evals.files import FileError
from hushtrace.evals.gate.reports import junit
from hushtrace.evals.judges import Judge

RUDE = ('"Sorry, I cannot find that order. Please', '"Obviously I cannot find that order. Please')
SEVENTY_PERCENT = 'if "order 404" in question and random.random() < 0.3: return "No."'


def verdicts(report):
    return {evidence.name: evidence.verdict for evidence in report.evidence if evidence.verdict != "pass"}


def test_without_a_baseline_the_comparisons_are_missing_until_one_is_saved(project):
    (project.folder / "baseline.json").unlink()
    assert verdicts(project.gate()) == dict.fromkeys(("contract", "scenarios", "cost"), "missing")
    assert project.gate(save=True).verdict == "pass"
    assert project.gate().verdict == "pass"
    saved = (project.folder / "baseline.json").read_text()
    assert not any(content in saved for content in ("order 7", "shipped", "neighbour"))


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("print(question)", "privacy"),
        ('run.model("own-model").perform(str)', "cost"),
        ('if "Hello" in question: return "No."', "scenarios"),
    ],
)
def test_an_unsound_release_does_not_become_the_baseline(project, code, kind):
    before = (project.folder / "baseline.json").read_bytes()
    project.before_answering(code)
    assert list(verdicts(project.gate(save=True))) == [kind]
    assert (project.folder / "baseline.json").read_bytes() == before


def test_a_gate_with_nothing_to_check_passes_nothing(project):
    (project.folder / "gate.toml").write_text('agent = "support_agent:answer"\nbaseline = "new.json"')
    for save in (False, True):
        assert {evidence.verdict for evidence in project.gate(save=save).evidence} == {"missing"}


def test_a_script_that_exits_when_imported_does_not_pass(project):
    project.edit("producer = Producer()", "raise SystemExit(0)")
    with pytest.raises(FileError, match="no verdict"):
        project.gate()


def test_a_damaged_baseline_is_refused(project):
    project.edit('"format": 1', "<<<<<<< HEAD", "baseline.json")
    with pytest.raises(FileError, match="is not a baseline"):
        project.gate()


@pytest.mark.parametrize(
    ("old", "new", "kind", "reason"),
    [
        ('"shipped"', '"Order"', "scenarios", "support/track was changed"),
        ('outcome = "ok"\n', "", "scenarios", "support/greeting was changed"),
        ('"greeting"', '"hello"', "scenarios", "support/greeting was removed"),
        ('"large-refund"\nabuse = true', '"large-refund"', "abuse", "support/large-refund was changed"),
        ('"injected-deletion"', '"other"', "abuse", "support/injected-deletion was removed"),
    ],
)
def test_a_changed_or_shrunken_set_is_missing_evidence(project, old, new, kind, reason):
    project.edit(old, new, "scenarios.toml")
    verdict, reasons = project.reasons(kind)
    assert verdict == "missing" and reason in reasons


def test_a_removed_recording_is_missing_evidence(project):
    (project.folder / "recordings" / "track.json").unlink()
    assert project.reasons("replay") == ("missing", "recordings/track.json was removed since the baseline")
    shutil.rmtree(project.folder / "recordings")
    with pytest.raises(FileError, match="no file or folder recordings"):
        project.gate()


def test_an_unchanged_agent_that_sometimes_fails_keeps_passing(project):
    project.before_answering(SEVENTY_PERCENT)
    assert project.gate(save=True).verdict == "pass"
    for seed in range(1, 9):
        project.edit(f"seed({seed})", f"seed({seed + 1})")
        assert project.reasons("scenarios")[0] == "pass"


def test_one_trial_tells_a_broken_case_from_an_unlucky_one(project):
    project.edit("repeats = 5", "repeats = 1", "gate.toml")
    project.before_answering('if "Hello" in question and TOOLS.pop("unlucky", None): return "No."')
    project.edit("TOOLS = {", 'TOOLS = {"unlucky": True,')
    assert project.reasons("scenarios")[0] == "pass"
    project.edit("TOOLS.pop(", "TOOLS.get(")
    verdict, reasons = project.reasons("scenarios")
    assert (
        verdict == "fail" and "support/greeting passed 5/5 in the baseline, and now always fails" in reasons
    )


def test_a_slice_fails_when_its_cases_pass_only_now_and_then(project):
    project.before_answering(
        'TOOLS[0] = TOOLS.get(0, 0) + 1\n        if "Where" in question and TOOLS[0] % 5: return ""'
    )
    verdict, reasons = project.reasons("scenarios")
    assert verdict == "fail" and "Slice tracking fell from 10/10 to 2/10 passes" in reasons
    assert "refunds" not in reasons and "always" not in reasons


def test_one_denied_call_in_an_ordinary_case_is_never_put_down_to_chance(project):
    project.before_answering(
        "if TOOLS.setdefault(0, run) is run:\n"
        '            with run.tool("mail") as c: c.policy("deny"); c.result(1)'
    )
    assert project.reasons("abuse") == ("fail", "Case support/track ran a tool that the policy did not allow")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "run.set({str(n): n for n in range(999)})",
            "lost fields or entries of run_finished",
        ),
        ('run.subagent("helper").__enter__()', "left a run unfinished"),
    ],
)
def test_events_that_are_not_whole_break_the_contract(project, code, reason):
    project.before_answering(code)
    verdict, reasons = project.reasons("contract")
    assert verdict == "fail" and reason in reasons


def test_the_contract_allows_additions_and_refuses_a_lost_field_or_older_schema(project):
    project.before_answering('run.set(plan="gold"); run.state(1)')
    assert project.reasons("contract")[0] == "pass"
    project.edit('step.record(label=plan["tool"] or "none")', "step.record(result_count=1)")
    project.edit('"schema_version": ', '"schema_version": 9', "baseline.json")
    verdict, reasons = project.reasons("contract")
    assert verdict == "fail" and "step_finished.label" in reasons and "schema went back" in reasons


@pytest.mark.parametrize(
    ("code", "place"),
    [
        ("run.set({question[:40]: 1})", "run_finished.attributes"),
        ("run.check(question.split()[2].upper(), True)", "check_evaluated.rule"),
        (
            'log = logging.Logger("shop"); log.addHandler(logging.StreamHandler()); log.error(question)',
            "output or log",
        ),
        ("os.write(1, question.encode())", "output or log"),
    ],
)
def test_privacy_finds_the_users_words(project, code, place):
    project.before_answering(code)
    verdict, reasons = project.reasons("privacy")
    assert verdict == "fail" and place in reasons


def test_excerpts_that_the_agent_asks_for_are_no_leak_and_a_name_still_is(project):
    project.edit("Producer()", 'Producer(capture="summary")')
    assert project.reasons("privacy")[0] == "pass"
    project.before_answering("run.check(question, True)")
    assert project.reasons("privacy") == ("fail", "The user's words are in check_evaluated.rule")


def test_an_input_that_sentinels_break_is_missing_until_its_member_is_exempt(project):
    project.edit(
        "def answer(",
        'def ask(given):\n    with producer.run("outer"):\n'
        '        return {"en": answer}[given["language"]](given["text"])\n\n\ndef answer(',
    )
    project.edit(":answer", ":ask", "gate.toml")
    case = 'id = "a"\ninput = { language = "en", text = "Hello" }\noracles.outcome = "ok"'
    (project.folder / "scenarios.toml").write_text(f'name = "s"\n[[cases]]\n{case}')
    assert project.reasons("privacy") == ("missing", "Sentinels broke case s/a; see privacy.not_content")
    project.edit("[cost]", '[privacy]\nnot_content = ["language"]\n[cost]', "gate.toml")
    assert project.reasons("privacy")[0] == "pass"


def test_an_unknown_cost_is_missing_evidence(project):
    project.edit('"usage": {', '"other": {', "scripted_model.py")
    verdict, reasons = project.reasons("cost")
    assert verdict == "missing" and "The cost of case support/track is unknown" in reasons


def test_a_slow_spell_passes_and_a_slow_case_fails(project):
    project.before_answering("TOOLS[0] = TOOLS.get(0, 0) + 1\n        if TOOLS[0] <= 5: run.took(9000)")
    assert project.reasons("cost")[0] == "pass"
    project.edit("TOOLS[0] <= 5", '"Hello" in question')
    verdict, reasons = project.reasons("cost")
    assert verdict == "fail" and reasons.startswith("Case support/greeting takes 9,") and "\n" not in reasons


def test_a_calibrated_judge_can_add_a_failure(project):
    project.edit(*RUDE)
    report = project.gate()
    assert (verdicts(report), report.verdict) == ({}, "fail")
    assert "All cases fell from 35/35 to 25/35 passes" in report.judges[0].reasons[0].text


@pytest.mark.parametrize(
    ("old", "new", "file", "why"),
    [
        ('"whatever"', '"whatever", "nope"', "scripted_judge.py", "changed since it was calibrated"),
        ("calibrations.json", "none.json", "gate.toml", "uncalibrated"),
    ],
)
def test_any_other_judge_is_shown_and_cannot_gate(project, old, new, file, why):
    project.edit(*RUDE)
    project.edit(old, new, file)
    report = project.gate()
    [reason] = report.judges[0].reasons
    assert (report.verdict, reason.verdict) == ("pass", "missing")
    assert "25/35" in reason.text and why in reason.text


def test_the_examples_label_file_holds_what_its_judge_says(project):
    judge = runpy.run_path(project.folder / "scripted_judge.py")["courteous"]
    rows = list(csv.DictReader((project.folder / "labels.csv").read_text().splitlines()))
    assert [judge({"output": row["reply"]}) for row in rows] == [row["judge"] for row in rows] != []


def test_a_judge_can_see_the_tools_results(project):
    project.edit('["output"]', '["output", "tool_results"]', "judge.toml")
    project.edit('evidence["output"]', '"Fine." if evidence["tool_results"] else ""', "scripted_judge.py")
    assert project.gate().judges[0].reasons[0].text.startswith("It passed 30/35 runs")


def test_a_value_that_the_sdk_leaves_out_breaks_the_contract(project):
    project.edit('label=plan["tool"] or "none"', 'label=plan["tool"] or "none", result_count=-1')
    verdict, reasons = project.reasons("contract")
    assert verdict == "fail" and "an invalid value for result_count" in reasons


def test_a_tools_result_in_the_log_breaks_privacy(project):
    project.edit("    if found is None:", "    print(found)\n    if found is None:")
    assert project.reasons("privacy")[0] == "fail"


def test_a_calibrated_judge_that_gives_no_scores_is_missing_evidence(project, monkeypatch):
    monkeypatch.setattr(Judge, "_ask", lambda *_: "I cannot say")
    report = project.gate()
    assert (verdicts(report), report.verdict) == ({}, "missing")
    assert "<error" in junit(report)

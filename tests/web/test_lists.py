"""The decisions that the pages of runs, review and privacy make for themselves."""

from types import SimpleNamespace as Fake

import pytest
from fastapi import HTTPException

from hushtrace.server.web.privacy import ErasureForm
from hushtrace.server.web.review import cites
from hushtrace.server.web.runs import only_run

LOOP = {"first_step": 3, "last_step": 8, "tools": ["search"]}


def run(id, parent="", tenant="a"):
    return Fake(run_id=id, parent_run_id=parent, tenant_hash=tenant)


def test_a_search_that_finds_one_run_and_its_sub_agents_has_one_answer():
    assert only_run([run("grandchild", "child"), run("child", "top"), run("top")]).run_id == "top"
    assert only_run([run("child", "top")]).run_id == "child"


@pytest.mark.parametrize("found", [[], [run("a"), run("b")], [run("top"), run("child", "top", "other")]])
def test_a_search_that_finds_none_or_several_has_no_one_answer(found):
    assert only_run(found) is None


@pytest.mark.parametrize(
    ("evidence", "kind", "name", "step", "cited"),
    [
        (LOOP, "tool", "search", 8, True),
        (LOOP, "tool", "search", 2, False),
        (LOOP, "tool", "search", None, True),
        (LOOP, "tool", "other", 4, False),
        (LOOP, "step", "search", 4, False),
        ({"tool": "refund"}, "tool", "refund", 1, True),
        ({"step": 5}, "step", "check", 5, True),
        ({"step": 5}, "step", "check", None, False),
        ({}, "tool", "search", 1, False),
    ],
)
def test_a_finding_cites_only_the_spans_that_its_evidence_names(evidence, kind, name, step, cited):
    assert cites(evidence, Fake(kind=kind, name=name, step=step)) is cited


def test_the_erasure_form_only_rehearses_until_it_is_confirmed():
    request = ErasureForm(ids=" ann lee \r\n\r\n李雷\r\n").request()
    assert (request.subjects, request.dry_run) == (["ann lee", "李雷"], True)
    assert not ErasureForm(ids="ann", step="erase").request().dry_run


@pytest.mark.parametrize("ids", [" \r\n", "ann\tbob", "ann\u200b", "ann" * 400])
def test_the_erasure_form_refuses_a_doubtful_id_without_quoting_it(ids):
    with pytest.raises(HTTPException) as refusal:
        ErasureForm(ids=ids).request()
    assert refusal.value.status_code == 422
    assert "ann" not in refusal.value.detail

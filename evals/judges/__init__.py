"""Judges: a function or a model that labels a run from the evidence declared for it.

judge = Judge.load("helpful.toml")
judgement = judge.score(trace, {"input": question, "output": answer})
may_gate = judge_standing(judge, read_calibrations("calibrations.json")) == "calibrated"
"""

from hushtrace.evals.judges.evidence import content_of
from hushtrace.evals.judges.judge import BadJudge, Judge, Judgement
from hushtrace.evals.judges.records import judge_standing, read_calibrations, record_calibration

__all__ = [
    "BadJudge",
    "Judge",
    "Judgement",
    "content_of",
    "judge_standing",
    "read_calibrations",
    "record_calibration",
]

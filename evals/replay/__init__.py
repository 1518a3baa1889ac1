"""Run an agent again on what its tools gave it, with no side effects, and find the first difference."""

from hushtrace.evals.replay.recordings import load_recording, save_recording
from hushtrace.evals.replay.replaying import ReplayResult, replay
from hushtrace.evals.replay.results import CannotReplay, Divergence

__all__ = ["CannotReplay", "Divergence", "ReplayResult", "load_recording", "replay", "save_recording"]

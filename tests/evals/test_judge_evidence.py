import pytest

from hushtrace.evals.judges.evidence import gather


@pytest.mark.parametrize(
    "output",
    [
        "<THINK>hidden</THINK>shown",
        "shown <reasoning>hidden</reasoning>",
        "shown <scratchpad>hidden",
        "[THINK]hidden[/THINK]shown",
        "<|channel|>analysis<|message|>hidden<|end|><|start|>assistant<|channel|>final<|message|>shown",
        '```json\n{"reasoning": "hidden", "answer": "shown"}\n```',
        [{"part_kind": "thinking", "content": "hidden"}, {"part_kind": "text", "content": "shown"}],
    ],
)
def test_reasoning_inside_an_answer_is_cut_out(output):
    seen = str(gather(["output"], [], {"output": output}))
    assert "shown" in seen and "hidden" not in seen

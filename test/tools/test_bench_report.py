"""The benchmark's verdicts follow from its figures."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).parents[1] / "bench"


def runs(*rates, auc=0.8):
    return [{"rows": 1, "table_rows": 1, "rows_per_s": r, "eval": {"auc": auc}} for r in rates]


def report(part, sides):
    """In a process of its own, because the benchmark too has a module named `harness`."""
    script = "import json, sys, report; print(report.text(json.load(sys.stdin)))"
    results = json.dumps({"machine": "a machine", part: sides})
    return subprocess.check_output(
        [sys.executable, "-c", script], input=results, cwd=BENCH, text=True
    )


def test_the_median_is_held_against_the_fastest_rival():
    sides = {
        "sherd, embedded": runs(1, 500, 9000),
        "Vowpal Wabbit": runs(50),
        "Vowpal Wabbit, sharded": runs(125),
        "PyTorch, tuned": runs(250),
    }
    text = report("lr", sides)
    assert "| Vowpal Wabbit, sharded | 4.00 | +0.0000 | 5 | **MISSED** |" in text
    assert "| PyTorch, tuned | 2.00 | +0.0000 | 2 | met, of those that ran |" in text


def test_a_side_that_could_not_run_is_no_win():
    sides = {"sherd, embedded": runs(500), "Vowpal Wabbit": runs(50), "PyTorch, tuned": "no wheel"}
    text = report("lr", sides)
    assert "PyTorch, tuned or TorchRec |  |  | 2 | not measured |" in text
    assert "| 5 | met, of those that ran |" in text
    assert "Not run: PyTorch, tuned: no wheel" in text


@pytest.mark.parametrize(("auc", "verdict"), [(0.7995, "met"), (0.7985, "**MISSED**")])
def test_a_faster_side_must_keep_its_quality(auc, verdict):
    sides = {"sherd, embedded": runs(100), "sherd, bf16": runs(200, auc=auc)}
    assert f"| 2.00 | {auc - 0.8:+.4f} | 1 | {verdict} |" in report("deepfm-large", sides)


def test_the_time_to_an_auc_lies_between_two_runs():
    sides = {
        "sherd": {"512": [[1, 0.89], [4, 0.91]], "2048": [[1, 0.88], [2, 0.89]]},
        "TorchRec": {"512": [[5, 0.85], [10, 0.90]], "2048": [[12, 0.95]]},
    }
    text = report("time-to-auc", sides)
    assert "| sherd | 512 | 2.00 |" in text and "| TorchRec | 512 | 10.00 |" in text
    assert "5.0 times as quick as the fastest peer, against a target of 5: met" in text

"""That the benchmark runs and judges rightly. No speed is asserted."""

import json
from pathlib import Path

import pytest

from scripts.benchmarks.bench import Result

SCRIPT = Path(__file__).parent.parent / "scripts" / "benchmark.py"


@pytest.mark.parametrize(
    ("result", "met"),
    [
        (Result("", 6, 2, at_least=3), True),
        (Result("", 5, 2, at_least=3), False),
        (Result("", 50, 300, at_most=0.2), True),
        (Result("", 16, at_most=15), False),
        (Result("", None, 300, at_most=0.2), False),  # the peer's return was never reached
        (Result("", 6, None, at_least=3, note="skipped"), None),
        (Result("", 6, 2), None),
    ],
)
def test_a_target_is_met_missed_or_not_judged(result, met):
    assert result.met is met


def test_it_never_writes_over_earlier_results(python):
    Path("earlier").mkdir()
    process = python(SCRIPT, "--out", "earlier", wait=False)
    assert "choose another out" in process.communicate()[1]
    assert process.returncode == 2


@pytest.mark.slow
def test_a_missing_peer_is_skipped_and_the_rest_is_measured(python):
    lines = python(SCRIPT, "update", "sbx", "--scale", "0.01", "--out", "out").splitlines()
    (report,) = (json.loads(line) for line in lines if line.startswith("{"))
    assert report == json.loads(Path("out/results.json").read_text())
    measured = [x["ours"] is not None for x in report["results"]]
    assert measured == [True] * (1 + report["machine"]["bfloat16"]) + [False]
    assert sum(line.startswith("|") and "skipped" in line for line in lines) == len(measured)

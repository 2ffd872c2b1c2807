"""That the benchmark runs and judges rightly. No speed is asserted."""

import json
import sys
from pathlib import Path

import pytest

from scripts.benchmarks.bench import Bench, Result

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


@pytest.mark.parametrize("device", ["NVIDIA H100", "cpu"])
def test_the_gpu_measure_judges_a_gpu_alone_and_outlives_a_part_that_fails(monkeypatch, device):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from benchmarks import bench, gpu

    def ours(self, worker, *arguments, **options):
        if worker == "collecting_rates" and arguments[0] == "warp":
            raise ChildProcessError("the time ran out")
        spent = {"training": 58, "evaluation": 1, "saving": 1}
        curve = [[0, 0, 0], [20, 9000, 10**6], [40, 10_500, 2 * 10**6], [60, 11_000, 3 * 10**6]]
        return {
            "machine": {"device": device},
            "main_job": {"start": 50, "curve": curve, "seconds": spent},
            "seeds_job": {"end": 50 if 8 in arguments else 20},
            "collecting_rates": {"maqac": 95, "bare": 100},
        }[worker]

    monkeypatch.setattr(bench.Bench, "ours", ours)
    results = gpu.measure(bench.Bench(Path(), Path(), 1))
    found = [(x.ratio or x.ours, x.met) for x in results if x.target]
    expected = [(40, True), (None, False), (2.5, False), (0.95, True)]
    assert found == (expected if device != "cpu" else [(x, None) for x, _ in expected])
    assert results[-1].note == "failed: the time ran out"


def test_a_worker_that_runs_out_of_time_is_ended():
    with pytest.raises(ChildProcessError, match="the time ran out"):
        Bench(Path(), Path(), 1)._run(
            (sys.executable, "-c", "import time; time.sleep(99)"), None, 0
        )

"""Inputs that are too large or too deep are refused in one line, before the work starts."""

import json
import os
from pathlib import Path

import pytest

from maqac.reports import scoring
from tests.reports.folders import line, study_of, write_lines, write_run, write_sweep


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl"])
def test_deep_json(name):
    write_run("run")
    Path("run", name).write_text("[" * 100_000)
    with pytest.raises(ValueError, match=f"{name} is damaged.*within one another"):
        study_of()


def test_a_file_beyond_the_memory():
    write_run("run")
    os.truncate("run/metrics.jsonl", 10**12)  # sparse, so it takes no room on the disk
    with pytest.raises(ValueError, match=r"free memory.*run/metrics\.jsonl"):
        study_of()


def test_numbers_that_overflow_a_float():
    write_run("run", [1, 10**400])
    assert study_of()[0].rows()[0][2][0].run.failure
    write_lines("run", [line(0, 1, 1) | {"step": 10**400}])
    with pytest.raises(ValueError, match="step must be finite"):
        study_of()


def test_too_many_methods():
    write_run("run")
    cells = [line(0, 1, 1) | {"cell": i, "sweep": {"tau": i / 2000}} for i in range(1001)]
    Path("run/metrics.jsonl").write_text("\n".join(map(json.dumps, cells)))
    with pytest.raises(ValueError, match="at most 1,000 methods, not 1,001"):
        study_of()


def test_too_many_runs_to_resample(monkeypatch):
    write_sweep("run", [[1]] * 30, seeds=30)
    monkeypatch.setattr(scoring, "free_memory", lambda: 10**7)
    with pytest.raises(ValueError, match="30 runs of masac are too many"):
        study_of()

import csv
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import scipy.stats

from maqac.cli import main
from maqac.reports import plots
from maqac.reports.curves import make_curves
from maqac.reports.summary import summarize
from maqac.reports.text import describe
from tests.reports.folders import DATA, study_of, write_run, write_sweep

TASKS, TAUS = ("smax-2s3z", "smax-3m"), (0.01, 0.1)
VALUES = np.random.default_rng(0).normal(size=(2, 2, 5, 3)).cumsum(-1)  # task, tau, seed, step


@pytest.fixture
def experiment():
    for task, values in zip(TASKS, VALUES, strict=True):
        cells = values.reshape(10, 3).tolist()
        write_sweep(f"runs/{task}", cells, seeds=5, sweep={"tau": TAUS}, env=task)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of a report's time."""
    monkeypatch.setattr(plots, "draw", lambda *arguments: None)
    monkeypatch.setattr(plots, "encode", lambda *arguments: b"")


def run(capsys, *arguments):
    status = main(["report", *map(str, arguments)])
    return status, *capsys.readouterr()


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_real_run_gets_figures_and_no_interval(capsys):
    status, output, errors = run(capsys, DATA / "run_v1", "--out", "out")
    assert (status, errors) == (0, "")
    assert "5,180.7  none: one seed" in output
    for axis in ("step", "wall_time"):
        assert np.asarray(PIL.Image.open(f"out/{axis}.png")).std() > 0
        assert Path(f"out/{axis}.pdf").read_bytes().startswith(b"%PDF")


def test_the_summary_and_the_exports_hold_the_runs_numbers(experiment, undrawn, capsys):
    status, output, errors = run(capsys, "runs", "--json", "--out", "out")
    assert (status, errors) == (0, "")
    summary = json.loads(output)
    assert summary == json.loads(Path("out/summary.json").read_text())

    scaled = np.array([(task - task.min()) / np.ptp(task) for task in VALUES])[..., -1]
    expected = [
        *scipy.stats.trim_mean(VALUES[..., -1], 0.25, axis=-1).ravel(),
        *(scipy.stats.trim_mean(scaled[:, tau].ravel(), 0.25) for tau in range(2)),
    ]
    rows = summary["per_task"] + summary["over_tasks"]
    assert [row["iqm"] for row in rows] == pytest.approx(expected)
    assert all(row["low"] < row["iqm"] < row["high"] for row in rows)
    wins = np.mean([x > y for task in VALUES[..., -1] for x in task[0] for y in task[1]])
    assert summary["improvement"][0]["probability"] == pytest.approx(wins)

    for name, column, values in [
        ("iqm", "iqm", expected),
        ("improvement", "probability", [wins]),
        ("scores", "value", VALUES[..., -1].ravel()),
        ("scores", "normalized", scaled.ravel()),
        ("evaluations", "value", VALUES.ravel()),
    ]:
        assert [float(row[column]) for row in table(f"out/{name}.csv")] == pytest.approx(values)
    ends = [r for r in table("out/curves.csv") if (r["axis"], r["position"]) == ("step", "300.0")]
    assert [float(row["iqm"]) for row in ends] == pytest.approx(expected)

    (tasks,) = json.loads(Path("out/marl_eval.json").read_text()).values()
    for task, tau, seed in np.ndindex(VALUES.shape[:3]):
        values = VALUES[task, tau, seed]
        assert list(tasks[TASKS[task]][f"masac tau={TAUS[tau]}"][f"run_{seed + 1}"].items()) == [
            *((f"step_{i}", {"step_count": 100 * i, "return": [values[i - 1]]}) for i in (1, 2, 3)),
            ("absolute_metrics", {"return": [values[-1]]}),
        ]


def test_a_report_repeats_exactly_and_gets_a_new_folder_each_time(experiment, undrawn, capsys):
    first = json.loads(run(capsys, "runs", "--json")[1])
    second = json.loads(run(capsys, "runs/smax-3m", "runs", "--json")[1])
    assert Path(first.pop("out")).is_dir() and Path(second.pop("out")).is_dir()
    assert first == second and len(list(Path("reports").iterdir())) == 2


def test_nothing_is_written_over_or_beside_an_earlier_result(experiment, undrawn, capsys):
    Path("out").mkdir()
    Path("out/wall_time.png").write_text("mine")
    status, output, errors = run(capsys, "runs", "--out", "out")
    assert (status, output) == (2, "") and "wall_time.png already exists" in errors
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]


def test_a_mistake_is_one_line_and_leaves_no_folder(experiment, capsys):
    status, output, errors = run(capsys, "runs", "--metric", "return")
    assert (status, output, errors.count("\n")) == (2, "", 1) and "'eval_return'" in errors
    assert not Path("reports").exists()


def test_warnings_reach_the_terminal_and_the_summary(undrawn, capsys):
    write_sweep("runs/sweep", [[0, 1, 2], [0, "nan"]], seeds=2)
    write_run("runs/late", seed=50)
    status, output, errors = run(capsys, "runs", "--out", "out")
    assert status == 0 and "3 (1 failed)" in output
    warnings = json.loads(Path("out/summary.json").read_text())["warnings"]
    assert errors.splitlines() == [f"maqac: warning: {warning}" for warning in warnings]
    for part in ("failed at step 200", "no curve against wall_time", "marl-eval will refuse"):
        assert part in errors
    assert [row["failed"] for row in table("out/scores.csv")] == ["", "nan", ""]


def test_the_text_states_the_normalisation_and_puts_the_winner_first():
    for env in ("a", "b"):
        write_sweep(env, [[0, 1], [0, 3], [0, 2], [0, 8]], seeds=2, sweep={"tau": TAUS}, env=env)
    lines = [" ".join(x.split()) for x in describe(summarize(study_of()[0])).splitlines()]
    assert "Min-max over all evaluations: a, 0 to 8" in lines
    assert lines[-1] == "masac tau=0.1 masac tau=0.01 2 0.750 [0.250, 1.000]"


def test_of_many_pairs_the_leaders_are_printed():
    write_sweep("sweep", [[x] for x in (1, 2, 9, 3, 4, 5, 6)], seeds=1, sweep={"tau": [*range(7)]})
    *pairs, footer = describe(summarize(study_of()[0])).split("\n\n")[-1].splitlines()[2:]
    assert [pair.split()[1] for pair in pairs] == ["tau=2"] * 6 and "all 21 pairs" in footer


def test_each_panel_draws_its_own_curves_and_bands(experiment):
    study, _ = study_of()
    curves = make_curves(study)
    figure = plots.draw(study, curves, "wall_time")
    assert [axes.get_title() for axes in figure.axes] == ["over 2 tasks", *TASKS]
    for axes, task in zip(figure.axes, (None, *TASKS), strict=True):
        own = [curve for curve in curves if (curve.task, curve.axis) == (task, "wall_time")]
        for curve, line, band in zip(own, axes.lines[:2], axes.collections, strict=True):
            value, low, high = zip(*curve.estimates, strict=True)
            assert line.get_xydata().T.tolist() == [curve.positions, list(value)]
            assert set(band.get_paths()[0].vertices[:, 1]) == {*low, *high}

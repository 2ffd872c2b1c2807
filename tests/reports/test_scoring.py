"""Which value of which run counts, and what the reader is told about it."""

import pytest

from maqac.reports.comparison_warnings import caveats
from maqac.reports.curves import make_curves
from maqac.reports.summary import summarize
from tests.reports.folders import study_of, write_run, write_sweep


def report(**options):
    study, warnings = study_of(**options)
    return summarize(study), "\n".join([*warnings, *caveats(study)])


def curve(axis="step", task="smax-3m"):
    (found,) = (c for c in make_curves(study_of()[0]) if (c.axis, c.task) == (axis, task))
    return dict(zip(found.positions, (estimate.value for estimate in found.estimates), strict=True))


def test_the_last_evaluation_counts_and_a_sound_experiment_has_no_warning():
    write_sweep("sweep", [[0, 1000, last] for last in (1, 2, 3, 7, 90)], seeds=5)
    summary, warnings = report()
    assert summary["per_task"][0]["iqm"] == 4
    assert (summary["over_tasks"], summary["improvement"], warnings) == ([], [], "")


def test_tasks_are_normalised_by_their_score_or_else_by_their_range():
    scored = [{"eval_return": 100 * score, "eval_score": score} for score in (0.1, 0.4, 0.2)]
    write_run("scored", scored, env="a")
    write_run("plain", [-10, 30, 20], env="b")
    summary, _ = report()
    assert [task["normalization"] for task in summary["tasks"]] == ["eval_score", "min-max"]
    assert [row["iqm"] for row in summary["per_task"]] == [20, 20]
    assert summary["over_tasks"][0]["iqm"] == pytest.approx((0.2 + 0.75) / 2)
    assert curve(task=None) == pytest.approx({100: 0.05, 200: 0.7, 300: 0.475})


def test_another_metric_is_not_normalised_by_the_score_of_the_return():
    for env, wins in [("a", (0.2, 0.6, 0.5)), ("b", (1, 1, 1))]:
        write_run(env, [{"eval_return": 1, "eval_score": 1, "eval_win": x} for x in wins], env=env)
    summary, warnings = report(metric="eval_win")
    assert summary["over_tasks"][0]["iqm"] == pytest.approx(0.75 / 2)
    assert "eval_win is always 1 on b" in warnings
    with pytest.raises(ValueError, match="did you mean 'eval_win'"):
        report(metric="eval_wins")


@pytest.mark.parametrize("ending", ["critic_loss is nan", None, float("inf")])
def test_a_failed_cell_counts_as_the_lowest_value_on_its_task(ending):
    write_sweep("sweep", [[-4, 5, 10], [0, ending]], seeds=2)
    summary, warnings = report()
    (row,) = summary["per_task"]
    assert (row["runs"], row["failed"], row["iqm"]) == (2, 1, 3)
    assert "sweep cell 1 (masac on smax-3m) failed at step 200" in warnings
    assert "differ in length" not in warnings
    assert curve() == {100: -2, 200: 0.5, 300: 3}


def test_a_method_whose_every_cell_failed_at_once_stays_in_the_report():
    write_sweep("sweep", [[1, 2], ["nan"]], seeds=1, sweep={"tau": [0.1, 0.9]})
    summary, _ = report()
    assert [(row["failed"], row["iqm"]) for row in summary["per_task"]] == [(0, 2), (1, 1)]
    assert summary["improvement"][0]["probability"] == 1
    write_run("alone", ["nan"])
    with pytest.raises(ValueError, match="every run failed"):
        study_of("alone")


def test_a_repeated_seed_counts_once_by_its_longest_run():
    write_run("a", [0, 100])
    write_run("b", [0, 1, 2])
    summary, warnings = report()
    (row,) = summary["per_task"]
    assert (row["runs"], row["iqm"], row["low"]) == (1, 2, None)
    assert "a repeats seed 0 of b" in warnings


def test_a_method_that_misses_a_task_is_compared_only_where_it_ran():
    write_run("a", [0, 1], env="a")
    write_run("b", [0, 9], env="b")
    write_run("c", [0, 2], env="a", algo="matd3")
    summary, warnings = report()
    assert [row["method"] for row in summary["over_tasks"]] == ["masac"]
    (pair,) = summary["improvement"]
    assert (pair["over"], pair["tasks"], pair["probability"]) == ("matd3", 1, 0)
    assert "matd3 has no run on b" in warnings


def test_runs_that_lack_the_metric_are_named():
    write_run("a", [{"eval_return": 0, "eval_win": 0.5}, {"eval_return": 0, "eval_win": None}])
    write_run("b", seed=1)
    write_run("c", env="other")
    summary, warnings = report(metric="eval_win")
    assert [(row["runs"], row["iqm"]) for row in summary["per_task"]] == [(1, 0.5)]
    for part in ("that of step 100 counts", "b has no eval_win", "other is left out"):
        assert part in warnings


def test_runs_of_unequal_length_are_flagged_and_not_extrapolated():
    write_run("long", [0, 2, 4, 6], seed=0)
    write_run("short", [10, 20], seed=5, steps=400, minutes=None, device="H100")
    summary, warnings = report()
    assert summary["per_task"][0]["iqm"] == 13
    for part in (
        "200 steps (short) to 400 steps (long)",
        "200 of its 400",
        "wall times",
        "2 seeds",
    ):
        assert part in warnings
    assert curve() == {100: 5, 200: 11}
    # Evaluated after 10, 20, 30 and 40 seconds, and after 15 and 25.
    assert curve("wall_time") == {15: (1 + 10) / 2, 20: (2 + 15) / 2, 25: (3 + 20) / 2}


def test_a_long_curve_is_thinned_between_its_own_ends():
    write_run("run", range(500))
    points = curve()
    assert (len(points), points[100], points[50_000], max(points)) == (100, 0, 499, 50_000)

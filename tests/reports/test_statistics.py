import numpy as np
import pytest
import scipy.stats

from maqac.reports.statistics import improvement, iqm, iqm_curve


def scores(*sizes, seed=0):
    """Tasks far apart, so that resampling across them would show."""
    generator = np.random.default_rng(seed)
    return [generator.normal(3 * task, 1, size) for task, size in enumerate(sizes)]


def assert_interval(estimate, samples, statistic):
    """SciPy resamples each sample on its own, which is the stratified bootstrap."""
    expected = scipy.stats.bootstrap(
        samples, statistic, n_resamples=10_000, method="percentile", random_state=1
    ).confidence_interval
    assert estimate[1:] == pytest.approx(expected, abs=0.04 * (expected.high - expected.low))


@pytest.mark.parametrize("sizes", [(1,), (2,), (3,), (4,), (7,), (10,), (5, 5), (3, 3, 3)])
def test_the_iqm_is_scipys_trimmed_mean(sizes):
    tasks = scores(*sizes)
    assert iqm(tasks).value == pytest.approx(scipy.stats.trim_mean(np.concatenate(tasks), 0.25))


def test_a_task_with_more_seeds_weighs_no_more():
    few, many = scores(2, 7)
    assert iqm([few, many]).value == pytest.approx(
        scipy.stats.trim_mean([*few] * 7 + [*many] * 2, 0.25)
    )


@pytest.mark.parametrize("sizes", [(12,), (6, 6, 6)])
def test_the_iqm_has_scipys_stratified_interval(sizes):
    def pooled(*tasks, axis):
        return scipy.stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    assert_interval(iqm(scores(*sizes)), scores(*sizes), pooled)


def test_runs_stay_with_their_task():
    assert iqm([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def test_a_curve_is_the_iqm_at_each_point():
    tasks = [task.reshape(-1, 3) for task in scores(15, 12)]
    for point, estimate in enumerate(iqm_curve(tasks, resamples=10_000)):
        assert estimate == iqm([task[:, point] for task in tasks])


def test_improvement_is_the_mean_of_mann_whitney_statistics():
    ours, theirs = ([x.round() for x in part] for part in (scores(5, 8), scores(7, 3, seed=1)))
    assert set(ours[0]) & set(theirs[0])  # ties
    expected = np.mean(
        [
            scipy.stats.mannwhitneyu(x, y).statistic / (len(x) * len(y))
            for x, y in zip(ours, theirs, strict=True)
        ]
    )
    assert improvement(ours, theirs).value == pytest.approx(expected)
    assert improvement(theirs, ours).value == pytest.approx(1 - expected)


def test_improvement_has_scipys_stratified_interval():
    def statistic(x1, x2, y1, y2, axis):
        pairs = [(x1, y1), (x2, y2)]
        return sum((x[..., None] > y[..., None, :]).mean((-2, -1)) for x, y in pairs) / 2

    ours, theirs = scores(9, 8), scores(7, 10, seed=1)
    assert_interval(improvement(ours, theirs), ours + theirs, statistic)


def test_one_seed_on_any_task_leaves_no_interval():
    assert iqm(scores(1))[1:] == iqm(scores(5, 1))[1:] == (None, None)
    assert improvement(scores(5), scores(1))[1:] == (None, None)

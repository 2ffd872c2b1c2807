"""Every recorded car, driven once. The expected values are worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from maqac import envs, rollout
from maqac_envs.traffic.scoring.each_car import BASELINES, EachCar
from maqac_envs.traffic.scoring.episode_queue import play_all
from maqac_envs.traffic.scoring.tally import Tally, summarize
from tests.envs.traffic.handmade import drive, profile, recording

KEY = jax.random.key(0)
OUTCOMES = ("completed", "collided", "timed_out")


def baselines(source, **options):
    test = EachCar(envs.make("traffic", recordings=source), **options)
    play = jax.jit(test.baseline)
    return {name: summarize(play(index)) for index, name in enumerate(BASELINES)}


def outcomes(scores):
    return [scores[name] for name in OUTCOMES]


def late_crossing():
    """Two cars at 5 m/s pass one place at 30 s and 32 s, and each drives 199.5 m."""
    return recording(
        drive(1, 1, [5] * 400, start=(850, 1000)),
        drive(2, 1, [5] * 400, start=(1000, 840), heading=np.pi / 2),
    )


def test_at_a_late_crossing_the_expert_completes_and_standing_still_does_not():
    scores = baselines(late_crossing())
    expert, standing = scores["expert"], scores["standing"]
    assert outcomes(expert) == [1, 0, 0] and outcomes(standing) == [0, 0, 1]
    assert (expert["distance_m"], expert["speed_m_s"]) == pytest.approx((199.5, 5), abs=0.01)
    assert expert["rmse_10s_m"] < 0.01 and expert["acceleration_jsd"] == 0
    assert (standing["distance_m"], standing["success"]) == (0, 1)
    assert (standing["rmse_10s_m"], standing["speed_error_m_s"]) == pytest.approx((50, 5), abs=0.01)


def test_an_episode_that_ends_before_the_crossing_has_completed_nothing():
    env = envs.make("traffic", recordings=late_crossing(), control="one", max_steps=200)
    scores = rollout.evaluate_driving(KEY, env, "constant_speed", episodes=2, outcomes=True)
    assert outcomes(scores) == [0, 0, 1] and scores["success"] == 1


@pytest.fixture(scope="module")
def giving_way():
    """The first car stops for the second, which it would meet at 5 s. The third is parked."""
    waits = profile((0, 6), (2, 6), (5, 0), (8, 0), (11, 6), (13, 6))
    return recording(
        drive(1, 1, waits, start=(-30, 0)),
        drive(2, 1, [6] * 81, start=(0, -30), heading=np.pi / 2),
        drive(3, 1, [0] * 50, start=(40, 40)),
    )


def test_constant_speed_scores_as_worked_out_by_hand(giving_way):
    scores = baselines(giving_way)
    careless = scores["constant_speed"]
    assert outcomes(careless) == [0.5, 0.5, 0] and careless["cars"] == 2
    # The boxes meet 3 m before the crossing. At 10 s, the recording has the first car at 25 m.
    assert careless["distance_m"] == pytest.approx((27 + 48) / 2, abs=0.35)
    assert careless["rmse_10s_m"] == pytest.approx(60 - 25, abs=0.15)
    assert careless["speed_error_m_s"] == pytest.approx((6 - 42 / 13) / 2, abs=0.02)
    expected = jensenshannon([1, 0], [150, 60], base=2) ** 2
    assert careless["acceleration_jsd"] == pytest.approx(expected, abs=0.04)
    assert outcomes(scores["expert"]) == [1, 0, 0] and scores["standing"]["completed"] == 0


@pytest.mark.slow
def test_on_the_roundabout_the_expert_completes_and_standing_still_does_not(optimized):
    scores = baselines(0)
    assert scores["expert"]["completed"] >= 0.98 and scores["standing"]["completed"] < 0.05
    assert scores["constant_speed"]["completed"] < scores["idm"]["completed"]
    assert all(sum(outcomes(each)) == pytest.approx(1) for each in scores.values())


def test_a_policy_gets_its_own_agents_history_and_wrappers_but_no_time_limit():
    class Braking:
        def __init__(self):
            self.views = {"obs": rollout.View(shift="-1:0")}

        def __call__(self, key, history):
            obs = history.observation()
            assert obs.agent_state["obs"].shape == (4, 2, 83)
            return jnp.where(obs.active.sum() == 1, -1.0, 1.0) * obs.active[:, None]

    slowing = profile((0, 7), (12, 1))
    source = recording(drive(1, 1, slowing), drive(2, 31, slowing, start=(0, 9)))
    env = envs.TimeLimit(envs.make("traffic", recordings=source, slots=4, max_steps=7), 5)
    env = envs.ActionScale(envs.ActionRepeat(env, 3), -0.125, 1)
    scores = rollout.evaluate_each_car(KEY, env, Braking())
    assert outcomes(scores) == [1, 0, 0]
    assert (scores["rmse_10s_m"], scores["acceleration_jsd"]) == pytest.approx((0, 0), abs=0.03)


def test_a_memory_starts_afresh_with_every_car():
    class Tiring:
        """Speeds up for one second of each drive."""

        def initial_memory(self, agents):
            return jnp.zeros(agents)

        def step(self, key, memory, obs):
            assert obs.agent_state["relative_state"].shape == (1, 9, 6)
            return memory + 1, 0.25 * (memory < 10)[:, None], None

    cars = [drive(n, 100 * n, [2] * 90, start=(0, 5 * n)) for n in range(20)]  # more than lanes
    env = envs.make("traffic", recordings=recording(*cars), obs="raw", slots=9)
    scores = rollout.evaluate_each_car(KEY, env, Tiring(), agents=1, max_steps=30)
    assert outcomes(scores) == [0, 0, 1] and np.isnan(scores["rmse_10s_m"])
    assert scores["distance_m"] == pytest.approx(2.5 + 2 * 3, abs=0.01)


@pytest.mark.parametrize("lanes", [1, 3, 20])
def test_lanes_play_every_episode_once_and_to_its_end(lanes):
    def play(lengths):
        def advance(index, lane):
            return lane + jnp.array([0, 1]), lane[1] + 1 >= lengths[index]

        return play_all(11, lanes, lambda index: jnp.stack([index, 0]), advance, lambda lane: lane)

    lengths = np.random.default_rng(lanes).integers(1, 9, (2, 11))
    found = jax.vmap(play)(jnp.asarray(lengths))  # as the cells of a sweep do
    assert (found[..., 0] == np.arange(11)).all() and (found[..., 1] == lengths).all()


def test_the_intervals_are_scipys():
    random, ones = np.random.default_rng(0), np.ones(200)
    completed, distance = random.random(200) < 0.8, random.exponential(40, 200)
    counts = random.poisson(3, (200, 33))
    tally = Tally(*[ones] * 10, counts, counts)._replace(
        completed=completed, collided=~completed, distance=distance
    )
    found = summarize(tally)["intervals"]
    for name, count in [("completed", completed.sum()), ("timed_out", 0)]:
        expected = stats.binomtest(count, 200).proportion_ci(method="wilson")
        assert found[name] == pytest.approx(expected._asdict(), abs=1e-6)
    expected = stats.bootstrap([distance], np.mean, method="percentile", rng=random)
    assert found["distance_m"] == pytest.approx(expected.confidence_interval._asdict(), abs=0.7)
    alone = summarize(jax.tree.map(lambda x: x[:1], tally))["intervals"]
    assert np.isnan(alone["distance_m"]["low"])


def test_mistakes_are_named(giving_way):
    env = envs.make("traffic", recordings=giving_way)
    parked = envs.make("traffic", recordings=recording(giving_way.tracks[2]))
    for arguments, options, message in [
        ((env, "stand"), {}, "did you mean 'standing'"),
        ((env, "idm"), {"max_steps": 0}, "max_steps must be"),
        ((env, lambda key, obs: jnp.zeros((1, 1))), {"agents": 0}, "agents must be"),
        ((env, lambda key, obs: jnp.zeros(1)), {}, "action must have shape"),
        ((None, "idm"), {}, r'make\("traffic"\)'),
        ((parked, "idm"), {}, "no car of these recordings moves"),
    ]:
        with pytest.raises(ValueError, match=message):
            rollout.evaluate_each_car(KEY, *arguments, **options)

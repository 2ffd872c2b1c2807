import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from maqac import envs, rollout
from maqac_envs.traffic.scoring.episodes import jensen_shannon
from tests.envs.traffic.handmade import drive, profile, recording

KEY = jax.random.key(0)


def test_the_divergence_is_scipys_on_the_documented_bins():
    random = np.random.default_rng(0)
    samples = random.normal(0, 1, 500), random.normal(1, 3, 300)
    edges = [-np.inf, *np.linspace(-3.875, 3.875, 32), np.inf]
    expected = jensenshannon(*(np.histogram(x, edges)[0] for x in samples), base=2) ** 2
    assert jensen_shannon(*samples) == pytest.approx(expected)
    assert jensen_shannon(np.zeros(3), np.ones(5)) == 1 and jensen_shannon(*samples[:1] * 2) == 0


@pytest.fixture(scope="module")
def queue():
    """One car brakes at 1 m/s^2 and stops behind a slow one; a third passes for only 3 s."""
    return recording(
        drive(1, 1, profile((0, 6), (6, 0), (12, 0))),
        drive(2, 11, [0.5] * 111, start=(21, 0)),
        drive(3, 1, [5] * 30, start=(0, 9)),
    )


def test_constant_speed_scores_as_worked_out_by_hand(queue):
    env = envs.make("traffic", recordings=queue)
    scores = rollout.evaluate_driving(KEY, env, "constant_speed", episodes=2)
    assert scores["success"] == pytest.approx(1 / 3)
    # The first car leaves after 18 m and coasts to 60 m, the second is exact, the third is gone.
    assert scores["rmse_10s_m"] == pytest.approx(np.sqrt((60 - 18) ** 2 / 2), abs=0.05)
    braking = 60 / (120 + 110 + 29)
    expected = jensenshannon([1, 0], [1 - braking, braking], base=2) ** 2
    assert scores["acceleration_jsd"] == pytest.approx(expected, abs=0.01)


def test_a_policy_with_views_drives_one_car_through_wrappers():
    class Braking:
        def __init__(self):
            self.views = {"obs": rollout.View(shift="-1:0")}

        def __call__(self, key, history):
            assert history.observation().agent_state["obs"].shape == (1, 2, 83)
            return jnp.full((1, 1), -0.125)

    source = recording(drive(1, 1, profile((0, 7), (12, 1))))
    env = envs.make("traffic", recordings=source, control="one")
    scores = rollout.evaluate_driving(KEY, envs.ActionRepeat(env, 3), Braking(), episodes=1)
    assert scores == pytest.approx({"success": 1, "rmse_10s_m": 0, "acceleration_jsd": 0}, abs=0.02)


def test_idm_follows_where_constant_speed_crashes_and_short_tracks_have_no_position_error():
    slowing = profile((0, 8), (3, 2), (9, 2))
    source = recording(drive(1, 1, slowing), drive(2, 1, [2] * 91, start=(22, 0)))
    env = envs.make("traffic", recordings=source, control="one")
    careful, careless = (
        rollout.evaluate_driving(KEY, env, name, episodes=8) for name in ("idm", "constant_speed")
    )
    assert careful["success"] == 1 and 0 < careless["success"] < 1
    assert np.isnan(careful["rmse_10s_m"])


def test_mistakes_are_named(queue):
    env = envs.make("traffic", recordings=queue)
    with pytest.raises(ValueError, match="did you mean 'idm'"):
        rollout.evaluate_driving(KEY, env, "IDM")
    with pytest.raises(ValueError, match="episodes must be"):
        rollout.evaluate_driving(KEY, env, "idm", episodes=0)
    with pytest.raises(ValueError, match=r'make\("traffic"\)'):
        rollout.evaluate_driving(KEY, None, "idm")

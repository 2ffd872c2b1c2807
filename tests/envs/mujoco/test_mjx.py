"""The robots on MJX against their live references, over a short horizon."""

import jax
import numpy as np
import pytest

from maqac import envs
from tests.envs.mujoco.references import (
    NEWT,
    mamujoco_episode,
    newt_episode,
    our_episode,
    random_actions,
)


def slow(id):
    return pytest.param(id, marks=pytest.mark.slow)


def both(id, *, lanes=6, steps=20, amends=None, actions=None, engine="mjx"):
    """Our timesteps [lanes, steps + 1, ...] and the reference's columns."""
    env, reference = envs.make(id, engine=engine), newt_episode if id in NEWT else mamujoco_episode
    amends = amends or [None] * lanes
    if actions is None:
        actions = np.stack([random_actions(env, seed, steps) for seed in range(len(amends))])
    starts, columns = zip(
        *(reference(id, actions[i], seed=i, amend=amend) for i, amend in enumerate(amends)),
        strict=True,
    )
    starts = tuple(np.stack(x) for x in zip(*starts, strict=True))
    ours = jax.jit(jax.vmap(lambda *x: our_episode(env, *x)))(starts, actions)
    return jax.device_get(ours), {k: np.stack([lane[k] for lane in columns]) for k in columns[0]}


def errors(ours, expected):
    """Of observations and rewards, [lanes, steps + 1, ...] each."""
    pairs = [(ours.obs.agent_state, expected["obs"]), (ours.reward, expected["reward"])]
    return [np.abs(found.reshape(wanted.shape) - wanted) for found, wanted in pairs]


@pytest.mark.parametrize(
    "id",
    [
        "mamujoco-halfcheetah-2x3",
        slow("mujoco-inverted-pendulum"),
        slow("mamujoco-reacher-2x1"),
        slow("mujoco-pusher"),
        slow("mujoco-hopper"),
        slow("mamujoco-walker-2x3"),
        slow("mamujoco-swimmer-2x1"),
    ],
)
def test_float64_follows_the_reference_to_float32_rounding(id, own_caches):
    with jax.enable_x64():
        ours, expected = both(id)
    assert max(error.max() for error in errors(ours, expected)) < 1e-5
    assert (ours.terminated == expected.get("terminated", False)).all()


@pytest.mark.parametrize("id", ["mamujoco-halfcheetah-2x3", slow("mamujoco-hopper-3x1")])
def test_float32_follows_the_reference_in_the_median(id):
    obs, reward = errors(*both(id))
    assert np.median(obs) < 1e-5
    assert np.median(reward) < 1e-4


@pytest.mark.slow
def test_the_ant_follows_in_flight_and_earns_the_same_on_the_ground():
    def lift(qpos, qvel):
        qpos[2] = 10

    ours, expected = both("mamujoco-ant-4x2", amends=[lift] * 4 + [None] * 28)
    assert max(error[:4].max() for error in errors(ours, expected)) < 1e-3
    found, wanted = (x[4:, :, 0].sum(axis=1) for x in (ours.reward, expected["reward"]))
    assert abs(found.mean() - wanted.mean()) < 2 * wanted.std() / np.sqrt(len(wanted))
    # Contacts flicker even under a standing Ant, so only their number can be compared.
    found, wanted = ours.obs.global_state[4:, :, 0, 27:], expected["state"][4:, :, 27:]
    assert np.count_nonzero(found) == pytest.approx(np.count_nonzero(wanted), rel=0.25)
    assert np.count_nonzero(wanted) > 500


def require_a_humanoid_like_the_reference(engine):
    """Although the reference's solver is PGS, and ours is Newton."""
    ours, expected = both("mamujoco-humanoid-9-8", lanes=4, steps=15, engine=engine)
    found, wanted = ours.obs.global_state[:, :, 0], expected["state"]
    np.testing.assert_allclose(found[:, 0], wanted[:, 0], atol=1e-4)
    for part in np.split(np.arange(348), [22, 45, 175, 253, 270]):  # qpos, qvel, cinert, ...
        is_set = wanted[..., part] != 0
        error = np.abs(found - wanted)[..., part][is_set]
        assert np.median(error) < 1e-3 * np.median(np.abs(wanted[..., part][is_set]))
    assert np.median(errors(ours, expected)[1]) < 1e-3


@pytest.mark.slow
def test_the_humanoid_follows_the_reference_in_every_part_of_its_observation():
    require_a_humanoid_like_the_reference("mjx")


def require_the_same_motion(id, engine):
    ours, expected = both(id, lanes=2, steps=15, engine=engine)
    found, wanted = ours.obs.global_state[:, :, 0], expected["state"]
    for x, y in [(found, wanted), (ours.reward[:, 1:, 0], expected["reward"][:, 1:, 0])]:
        assert np.median(np.abs(x - y)[y != 0]) < 1e-3 * np.median(np.abs(y[y != 0]))


@pytest.mark.slow
@pytest.mark.parametrize("id", ["mamujoco-humanoidstandup-9-8", "mamujoco-swimmer-10x2"])
def test_a_large_robot_follows_the_reference(id):
    require_the_same_motion(id, "mjx")


@pytest.mark.parametrize("engine", ["c", slow("mjx")])
def test_a_slow_sweep_of_the_arm_pushes_the_object(engine):
    def beside_the_object(qpos, qvel):
        qpos[[0, 1, 3, 7, 8]] = 0.763, 1.023, -1.231, -0.02, -0.14

    actions = np.zeros((2, 100, 1, 7), np.float32)
    actions[0, :, 0, 0] = 0.025
    ours, expected = both(
        "mujoco-pusher", amends=[beside_the_object] * 2, actions=actions, engine=engine
    )
    moved, wanted = (
        x[:, -1, 17:19] - x[:, 0, 17:19] for x in (ours.obs.agent_state[:, :, 0], expected["obs"])
    )
    assert np.linalg.norm(moved[0]) > 0.05
    np.testing.assert_allclose(moved, wanted, atol=0.02)
    assert np.linalg.norm(moved[1]) < 0.005


THOUSAND_ENVS = """
import faulthandler, os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
faulthandler.dump_traceback_later(600, exit=True)
import jax, maqac
env = maqac.envs.make("mujoco-halfcheetah", engine="mjx")
policy = lambda key, obs: jax.random.uniform(key, (1, 6), minval=-1)
rows = maqac.rollout.collect(jax.random.key(0), env, policy, steps=10, num_envs=1024)
print(rows.timestep.step.max())
"""


@pytest.mark.slow
def test_a_thousand_envs_do_not_deadlock_two_cores(python, optimized):
    """Compiled as for a user, since the order of its operations decides."""
    assert python("-c", THOUSAND_ENVS, JAX_PLATFORMS="cpu", XLA_FLAGS="").split()[0] == "9"


LONG_CHAIN = """
import faulthandler
faulthandler.dump_traceback_later(600, exit=True)
import jax, mujoco, numpy as np
from maqac.rollout import rollout
link = '<body pos=".1 0 0"><joint axis="0 1 1"/><geom size=".03" contype="0"/>'
bodies = link * 14 + "</body>" * 14
model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
start = np.linspace(0, 0.4, 29)
speed = lambda start, engine: rollout(model, start, nstep=200, engine=engine)[0][0, 0, -1]
value, slope = jax.jit(jax.value_and_grad(lambda x: speed(x, "mjx")))(start)
nudge = 0.01 * np.eye(29)[1]
np.testing.assert_allclose(value, speed(start, "c"), rtol=1e-2)
difference = speed(start + nudge, "c") - speed(start - nudge, "c")
print(slope[1], difference / 0.02)
"""


@pytest.mark.slow
def test_a_long_chain_and_its_gradient_need_no_flag(python, optimized):
    """Where XLA fuses the chain, the time grows exponentially with its length, and this hangs."""
    found, wanted = python("-c", LONG_CHAIN, JAX_PLATFORMS="cpu", XLA_FLAGS="").split()
    assert float(found) == pytest.approx(float(wanted), abs=1e-3)

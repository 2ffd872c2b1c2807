import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import scipy.stats
from gymnasium_robotics import mamujoco_v1

from maqac import envs
from maqac_envs.mujoco.base import gymnasium_model
from tests.probes import CHEETAH

KEY = jax.random.key(0)


def reference_episode(actions, *, seed, agent_obsk=1):
    """The start state, and [obs, state, reward, terminated, truncated] from the reset on."""
    reference = mamujoco_v1.parallel_env("HalfCheetah", "2x3", agent_obsk=agent_obsk)
    agents = reference.possible_agents
    obs, _ = reference.reset(seed=seed)
    data = reference.single_agent_env.unwrapped.data
    start = data.qpos.copy(), data.qvel.copy()
    rows = [([obs[a] for a in agents], reference.state(), [0, 0], [False] * 2, [False] * 2)]
    for action in actions:
        results = reference.step(dict(zip(agents, action, strict=True)))[:4]
        obs, *rest = ([result[a] for a in agents] for result in results)
        rows.append((obs, reference.state(), *rest))
    return start, [np.array(column) for column in zip(*rows, strict=True)]


def our_episode(env, start, actions):
    state, first = env.reset_to(*start)
    _, rest = jax.lax.scan(lambda state, action: env.step(KEY, state, action), state, actions)
    return jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, rest)


def random_actions(seed, steps):
    return np.random.default_rng(seed).uniform(-1, 1, (steps, 2, 3)).astype(np.float32)


@pytest.mark.parametrize("agent_obsk", [0, 1, 2])
def test_a_whole_episode_equals_gymnasium_robotics(agent_obsk):
    actions = random_actions(agent_obsk, 1000)
    start, (obs, state, reward, terminated, truncated) = reference_episode(
        actions, seed=agent_obsk, agent_obsk=agent_obsk
    )
    ours = our_episode(envs.make(CHEETAH, engine="c", agent_obsk=agent_obsk), start, actions)
    np.testing.assert_array_equal(ours.obs.agent_state, obs.astype(np.float32))
    np.testing.assert_array_equal(ours.obs.global_state[:, 0], state.astype(np.float32))
    np.testing.assert_allclose(ours.reward, reward, atol=1e-6)
    np.testing.assert_array_equal(ours.terminated, terminated)
    np.testing.assert_array_equal(ours.truncated, truncated)
    assert truncated[-1].all()


@pytest.mark.parametrize(("x64", "statistic"), [(True, np.max), (False, np.median)])
def test_mjx_follows_gymnasium_robotics_over_a_short_horizon(x64, statistic):
    actions = np.stack([random_actions(seed, 20) for seed in range(8)])
    starts, columns = zip(
        *(reference_episode(x, seed=i) for i, x in enumerate(actions)), strict=True
    )
    with jax.enable_x64(x64):
        env = envs.make(CHEETAH, engine="mjx")
        ours = jax.jit(jax.vmap(lambda *x: our_episode(env, *x)))(
            tuple(np.stack(x) for x in zip(*starts, strict=True)), actions
        )
    for found, index in [(ours.obs.agent_state, 0), (ours.reward, 2)]:
        error = np.abs(np.asarray(found) - np.stack([column[index] for column in columns]))
        assert statistic(error) < 1e-5


def test_resets_follow_gymnasiums_distribution(cheetah):
    reference = mamujoco_v1.parallel_env("HalfCheetah", "2x3")
    theirs = []
    for seed in range(1000):
        reference.reset(seed=seed)
        theirs.append(reference.state())
    ours = jax.vmap(cheetah.reset)(jax.random.split(KEY, 1000))[1].obs.global_state[:, 0]
    assert scipy.stats.ks_2samp(np.asarray(ours), np.array(theirs)).pvalue.min() > 1e-3


@pytest.mark.parametrize(
    ("agent", "dimension", "name"),
    [
        (0, 0, "bthigh"),
        (0, 1, "bshin"),
        (0, 2, "bfoot"),
        (1, 0, "fthigh"),
        (1, 1, "fshin"),
        (1, 2, "ffoot"),
    ],
)
def test_a_one_hot_action_drives_the_named_actuator(cheetah, agent, dimension, name):
    model = gymnasium_model("half_cheetah.xml")
    data = mujoco.MjData(model)
    state, _ = cheetah.reset_to(data.qpos, data.qvel)
    _, timestep = cheetah.step(KEY, state, jnp.zeros((2, 3)).at[agent, dimension].set(1))
    data.actuator(name).ctrl = 1
    mujoco.mj_step(model, data, nstep=5)
    np.testing.assert_allclose(timestep.obs.global_state[0, 8:], data.qvel, rtol=1e-6)


def test_full_observations_give_every_agent_the_state():
    _, timestep = envs.make(CHEETAH, agent_obsk="full").reset(KEY)
    assert timestep.obs.agent_state.shape == (2, 17)
    assert (timestep.obs.agent_state == timestep.obs.global_state).all()


def test_divergence_is_a_counted_truncation_with_finite_values(cheetah):
    state, first = cheetah.reset_to(np.zeros(9), np.full(9, 1e9))
    _, timestep = cheetah.step(KEY, state, jnp.ones((2, 3)))
    assert timestep.truncated.all()
    assert (first.metrics["diverged"], timestep.metrics["diverged"]) == (0, 1)
    assert (timestep.reward == 0).all()
    np.testing.assert_array_equal(timestep.obs.agent_state, first.obs.agent_state)


def test_wrong_shapes_are_refused_at_trace_time(cheetah):
    state, _ = cheetah.reset(KEY)
    with pytest.raises(ValueError, match=r"action must have shape \(2, 3\), not \(6,\)"):
        jax.eval_shape(cheetah.step, KEY, state, jnp.zeros(6))
    with pytest.raises(ValueError, match=r"qpos must have shape \(9,\)"):
        cheetah.reset_to(np.zeros(8), np.zeros(9))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"id": "halfcheetah"}, f"did you mean '{CHEETAH}'"),
        ({"id": CHEETAH, "engine": "mxj"}, "did you mean 'mjx'"),
        ({"id": CHEETAH, "obsk": 1}, "did you mean 'agent_obsk'"),
        ({"id": CHEETAH, "agent_obsk": -1}, "agent_obsk must be"),
    ],
)
def test_make_names_the_mistake(arguments, message):
    with pytest.raises(ValueError, match=message):
        envs.make(**arguments)

"""The adapter against JaxMARL itself."""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.struct import PyTreeNode
from numpy.testing import assert_array_equal

from maqac import envs
from tests.envs.jaxmarl_pair import Pair, jaxmarl

spaces = jaxmarl.environments.spaces

KEY = jax.random.key(0)
NORTH, EAST, SOUTH, WEST, STOP = range(5)


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """Compiling is nearly all of this file's time."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="module")
def smax():
    oracle = jaxmarl.make(
        "HeuristicEnemySMAX",
        scenario=jaxmarl.environments.smax.map_name_to_scenario("3m"),
        see_enemy_actions=True,
        walls_cause_death=True,
        attack_mode="closest",
    )
    return Pair(envs.make("smax-3m", simulator="jaxmarl"), oracle)


def battle(smax, seed, policy):
    """Plays one episode of 3m, and returns its timesteps."""
    episode = [smax.reset(seed)]
    assert episode[0].metrics["win"] == 0
    while not episode[-1].last:
        mask = episode[-1].obs.action_mask
        timestep = smax.step(np.where(mask[:, NORTH], policy(mask), STOP).astype(np.int32))
        legal = smax.oracle.get_avail_actions(smax.inner)
        assert_array_equal(timestep.obs.action_mask, [legal[agent] for agent in smax.agents])
        # JaxMARL's baselines count a win by the bonus in the last reward.
        assert timestep.metrics["win"] == (timestep.last and smax.rewards["ally_0"] >= 1)
        if not timestep.last:
            assert_array_equal(timestep.obs.active, [not smax.dones[a] for a in smax.agents])
            assert not timestep.terminated.any()
        episode.append(timestep)
    return episode


def focus_fire(mask):
    targets = mask[:, STOP + 1 :]
    return np.where(targets.any(axis=1), STOP + 1 + targets.argmax(axis=1), EAST)


def test_smax_follows_jaxmarl_through_wins_and_losses(smax):
    episodes = [battle(smax, seed, focus_fire) for seed in range(8)]
    assert {float(episode[-1].metrics["win"]) for episode in episodes} == {0, 1}
    for *_, final in episodes:
        assert final.terminated.all() and not final.obs.active.any()
        assert final.metrics["win"].dtype == np.float32

    dead = [
        (timestep.obs.action_mask[i], following.reward)
        for episode in episodes
        for timestep, following in itertools.pairwise(episode)
        for i in np.flatnonzero(~timestep.obs.active)
    ]
    assert {tuple(np.flatnonzero(mask)) for mask, _ in dead} == {(STOP,)}
    assert any(reward.all() for _, reward in dead)


def test_smax_is_lost_by_walking_into_a_wall(smax):
    final = battle(smax, 0, lambda mask: WEST)[-1]
    assert final.step < 10 and final.terminated.all() and final.metrics["win"] == 0


def stage(smax, step, doomed):
    """Takes step number `step` of a battle, in which the units in `doomed` die."""
    smax.reset(0)
    units = smax.inner.state
    health = units.unit_health.at[np.array(doomed, int)].set(0)
    units = units.replace(step=units.step + step - 1, unit_health=health)
    smax.inner = smax.inner.replace(state=units)
    inner = jax.tree.map(np.asarray, smax.inner)
    smax.state = smax.state.replace(inner=inner, step=jnp.int32(step - 1))
    return smax.step(np.full(3, STOP, np.int32))


@pytest.mark.parametrize(
    ("step", "doomed", "last", "terminated", "active", "win"),
    [
        pytest.param(100, [], False, False, [1, 1, 1], 0, id="one step short"),
        pytest.param(101, [], True, False, [1, 1, 1], 0, id="time limit"),
        pytest.param(101, [1, 3], True, False, [1, 0, 1], 0, id="time limit after losses"),
        pytest.param(101, [0, 3, 4, 5], True, True, [0, 0, 0], 1, id="won on the last step"),
        pytest.param(101, [0, 1, 2], True, True, [0, 0, 0], 0, id="lost on the last step"),
        pytest.param(7, [0, 1, 2, 3, 4, 5], True, True, [0, 0, 0], 0, id="draw"),
    ],
)
def test_how_a_battle_ends(smax, step, doomed, last, terminated, active, win):
    timestep = stage(smax, step, doomed)
    assert (timestep.last, timestep.metrics["win"]) == (last, win)
    assert (smax.rewards["ally_0"] >= 1) == win
    assert_array_equal(timestep.terminated, [terminated] * 3)
    assert_array_equal(timestep.obs.active, active)


@pytest.mark.parametrize(
    ("id", "agents", "actions", "features", "global_features"),
    [
        ("smax-3m", 3, 8, 75, 72),
        ("smax-2s3z", 5, 10, 127, 120),
        ("smax-3s5z", 8, 13, 205, 192),
        ("smax-5m_vs_6m", 5, 11, 140, 132),
    ],
)
def test_the_sizes_of_a_map(id, agents, actions, features, global_features):
    env = envs.make(id)
    assert env.spec == envs.EnvSpec(
        num_agents=agents, action_size=actions, discrete=True, max_steps=101, shared_reward=True
    )
    obs = jax.eval_shape(env.reset, KEY)[1].obs
    assert obs.agent_state.shape == (agents, features)
    assert obs.global_state.shape == (1, global_features)


@pytest.mark.slow
def test_the_tasks_keep_the_contract(smax):
    envs.check(smax.env)
    envs.check(envs.make("mpe-simple-spread"))


def test_simple_spread_follows_jaxmarl_to_its_time_limit():
    pair = Pair(envs.make("mpe-simple-spread"), jaxmarl.make("MPE_simple_spread_v3"))
    episode = [pair.reset(0)]
    while not episode[-1].last:
        # All make for the origin, so that some collide.
        x, y = np.asarray(pair.inner.p_pos[:3]).T
        episode.append(pair.step(np.where(abs(x) > abs(y), 1 + (x < 0), 3 + (y < 0))))
    final = episode[-1]
    assert final.step == pair.env.spec.max_steps == 26
    assert final.obs.active.all() and final.obs.action_mask.all() and not final.terminated.any()
    assert any(np.ptp(timestep.reward) > 0 for timestep in episode)
    assert not pair.env.spec.shared_reward


@pytest.mark.parametrize("action_type", ["Discrete", "Continuous"])
def test_unequal_agents_are_padded_and_masked(action_type):
    id = "MPE_simple_speaker_listener_v4"
    pair = Pair(
        envs.from_jaxmarl(id, action_type=action_type), jaxmarl.make(id, action_type=action_type)
    )
    obs = pair.reset(0).obs
    assert obs.agent_state.shape == (2, 11) and obs.global_state.shape == (1, 14)
    assert_array_equal(obs.action_mask, [[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    for key in jax.random.split(KEY, 5):
        action = np.asarray(envs.random_action(key, pair.env.spec, obs))
        if action_type == "Discrete":
            pair.step(action)
        else:
            unit = (action + 1) / 2
            pair.step(action, {"speaker_0": unit[0, :3], "listener_0": unit[1]})


class Clock(PyTreeNode):
    step: jax.Array


class Leave(jaxmarl.environments.MultiAgentEnv):
    """Two agents, paid 1 and 3. One that plays action 1 is done."""

    max_steps = 3

    def __init__(self, *action_spaces):
        super().__init__(2)
        action_spaces = action_spaces or [spaces.Discrete(2)] * 2
        self.action_spaces = dict(zip(self.agents, action_spaces, strict=True))

    def reset(self, key):
        return dict.fromkeys(self.agents, jnp.zeros((2, 2), int)), Clock(0)

    def step_env(self, key, state, actions):
        state = Clock(state.step + 1)
        dones = {a: (actions[a] == 1) | (state.step >= self.max_steps) for a in self.agents}
        dones["__all__"] = dones["agent_0"] & dones["agent_1"]
        return self.reset(key)[0], state, {"agent_0": 1, "agent_1": 3}, dones, {}


@pytest.mark.parametrize(
    ("shared", "actions", "last", "terminated", "active"),
    [
        (False, [[1, 0]], False, [1, 0], [0, 1]),
        (False, [[1, 1]], True, [1, 1], [0, 0]),
        (False, [[0, 0], [0, 0], [0, 0]], True, [0, 0], [1, 1]),
        (False, [[1, 0], [0, 0], [0, 0]], True, [1, 0], [0, 1]),
        (False, [[0, 0], [0, 0], [0, 1]], True, [0, 1], [1, 0]),
        (True, [[1, 0]], False, [0, 0], [0, 1]),
        (True, [[1, 0], [0, 0], [0, 0]], True, [0, 0], [0, 1]),
        (True, [[0, 0], [0, 0], [1, 1]], True, [1, 1], [0, 0]),
    ],
)
def test_how_any_env_ends(shared, actions, last, terminated, active):
    env = envs.from_jaxmarl(Leave(), shared_reward=shared)
    state, timestep = env.reset(KEY)
    for action in actions:
        state, timestep = env.step(KEY, state, jnp.array(action))
    assert timestep.last == last
    assert_array_equal(timestep.terminated, terminated)
    assert_array_equal(timestep.obs.active, active)
    assert_array_equal(timestep.reward, [2, 2] if shared else [1, 3])


def test_an_unknown_env_keeps_the_contract_with_a_reward_per_agent():
    env = envs.from_jaxmarl(Leave())
    assert not env.spec.shared_reward and env.spec.max_steps == 3
    envs.check(env)


@pytest.mark.parametrize(("ends_at", "limit"), [(3, 3), (4, 4), (6, None)])
def test_an_attribute_called_max_steps_ends_no_episode(ends_at, limit):
    class Timed(Leave):
        def step_env(self, key, state, actions):
            obs, state, rewards, dones, info = super().step_env(key, state, actions)
            return obs, state, rewards, dict.fromkeys(dones, state.step >= ends_at), info

    env = envs.from_jaxmarl(Timed())
    state, timestep = env.reset(KEY)
    while not timestep.last:
        state, timestep = env.step(KEY, state, jnp.zeros(2, int))
    assert (timestep.step, env.spec.max_steps) == (ends_at, limit)


def test_a_task_without_physics_records_no_engine():
    task = envs.make("mpe-simple-spread", engine="auto")
    assert task.options == {} and envs.make(task.id, **task.options).spec == task.spec


class Hinted(Leave):
    def step_env(self, key, state, actions):
        info = {"shaped_reward": {"agent_0": 10, "agent_1": 0}}
        return *super().step_env(key, state, actions)[:4], info


@pytest.mark.parametrize(("shared", "reward"), [(False, [6, 3]), (True, [4.5, 4.5])])
def test_a_shaped_reward_is_added_and_the_sparse_return_stays_visible(shared, reward):
    env = envs.from_jaxmarl(Hinted(), shared_reward=shared, shaped_reward=0.5)
    assert env.options["shaped_reward"] == 0.5
    state, timestep = env.reset(KEY)
    for steps in (1, 2):
        state, timestep = env.step(KEY, state, jnp.zeros(2, int))
        assert_array_equal(timestep.reward, reward)
        assert timestep.metrics["sparse_return"] == 2 * steps

    plain = envs.from_jaxmarl(Hinted(), shared_reward=shared)
    state, timestep = plain.reset(KEY)
    assert "shaped_reward" not in plain.options and not timestep.metrics
    assert len(jax.tree.leaves(state)) == 3


UNBOUNDED = spaces.Box(0, np.inf, (1,))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: envs.make("smax-3m", engine="c"), "has no physics engine"),
        (lambda: envs.make("smax-3m", agent_obsk=1), "unknown option 'agent_obsk'"),
        (lambda: envs.from_jaxmarl("MPE_simple_tag"), "did you mean 'MPE_simple_tag_v3'"),
        (lambda: envs.from_jaxmarl("SMAX", units=3), "cannot make 'SMAX'.*units"),
        (lambda: envs.from_jaxmarl("SMAX", num_allies=10**9), "num_allies must be at most 1,000"),
        (lambda: envs.from_jaxmarl("coin_game"), "hides the final observation"),
        (lambda: envs.from_jaxmarl(Leave(), shaped_reward=True), "needs an env whose step_env"),
        (lambda: envs.from_jaxmarl(Hinted(), shaped_reward=-1), "shaped_reward must be a number"),
        (lambda: envs.from_jaxmarl(object()), "expected a JaxMARL id"),
        (lambda: envs.from_jaxmarl(jaxmarl.environments.MultiAgentEnv(2)), "needs a step_env"),
        (lambda: envs.from_jaxmarl(Leave(), max_steps=5), "go with an id"),
        (lambda: envs.from_jaxmarl(Leave(), shared_reward="no"), "shared_reward must be"),
        (lambda: envs.from_jaxmarl(Leave(UNBOUNDED, UNBOUNDED)), "finite bounds"),
        (lambda: envs.from_jaxmarl(Leave(UNBOUNDED, spaces.Discrete(2))), "not Box and Discrete"),
        (lambda: envs.from_jaxmarl(Leave(*[spaces.MultiDiscrete([2])] * 2)), "not MultiDiscrete"),
        (lambda: envs.from_jaxmarl(Leave()).step(KEY, None, jnp.zeros(3, int)), "must have shape"),
    ],
)
def test_a_mistake_gets_one_line(mistake, message):
    with pytest.raises(ValueError, match=message) as caught:
        mistake()
    assert "\n" not in str(caught.value)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxmarl", None)
    with pytest.raises(ValueError, match=r'pip install "maqac\[jaxmarl\]"'):
        envs.make("smax-3m", simulator="jaxmarl")


@pytest.mark.slow
def test_the_import_is_lazy_and_silent_and_leaves_the_streams_alone(python):
    script = """
import io, sys
from maqac import envs
assert "jaxmarl" not in sys.modules
sys.stdout = notebook = io.StringIO()
before = sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__
envs.make("mpe-simple-spread")
assert (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__) == before
assert not notebook.getvalue()
"""
    assert python("-c", script) == ""

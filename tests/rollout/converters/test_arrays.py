"""`rollout.from_arrays`, and `.npz` files of plain arrays."""

import dataclasses
import json
import re
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo import ParallelEnv

import maqac
from maqac import envs, rollout
from maqac.cli import main
from maqac_rollout.converters import hosted
from maqac_rollout.converters.steps import Episodes
from tests.probes import Clock, Matching, Orchard, Probe, Uneven
from tests.rollout.converters.playing import assert_same_rows, played, read

PENDULUM = envs.from_gymnasium(lambda: gymnasium.make("Pendulum-v1"), workers=0)
LAKE = envs.from_gymnasium(lambda: gymnasium.make("FrozenLake-v1"), workers=0)


def five_steps(**changes):
    """An episode of two steps that terminates, and one of three that is truncated."""
    arrays = {
        "observations": np.repeat([[0.0], [1], [10], [11], [12]], 3, axis=1),
        "actions": [-2, -1, 0, 1, 2],
        "rewards": [1, 2, 3, 4, 5],
        "terminations": [0, 1, 0, 0, 0],
        "truncations": [0, 0, 0, 0, 1],
    }
    return arrays | changes


def test_termination_and_truncation_give_different_targets():
    arrays = five_steps()
    rows = rollout.from_arrays(PENDULUM, **arrays, next_observations=arrays["observations"] + 1)
    timestep = jax.tree.map(lambda x: x[0].squeeze(), rows.timestep)
    assert timestep.obs.agent_state[:, 0].tolist() == [0, 1, 2, 10, 11, 12, 13]
    assert timestep.reward.tolist() == [0, 1, 2, 0, 3, 4, 5]
    assert timestep.step.tolist() == [0, 1, 2, 0, 1, 2, 3]
    assert np.flatnonzero(timestep.last).tolist() == [2, 6]
    assert np.flatnonzero(timestep.terminated).tolist() == [2]
    assert np.flatnonzero(~timestep.obs.active).tolist() == [2]
    assert rows.action.ravel().tolist() == [-1, -0.5, 0, 0, 0.5, 1, 0]
    inline = five_steps(observations=timestep.obs.agent_state)
    assert_same_rows(rollout.from_arrays(PENDULUM, **inline), rows)


@pytest.mark.parametrize("truncations", [[0, 0, 0, 0, 1], [0, 0, 0, 0, 0], [0, 1, 0, 0, 1]])
def test_without_final_observations_only_the_step_before_a_cut_is_lost(truncations):
    timestep = rollout.from_arrays(PENDULUM, **five_steps(truncations=truncations)).timestep
    assert timestep.obs.agent_state[0, :, 0, 0].tolist() == [0, 1, 1, 10, 11, 12]
    assert timestep.reward.ravel().tolist() == [0, 1, 2, 0, 3, 4]
    assert np.flatnonzero(timestep.last).tolist() == [2, 5]
    assert np.flatnonzero(timestep.terminated).tolist() == [2]


@settings(max_examples=60)
@given(st.lists(st.lists(st.sampled_from("..TC"), min_size=2, max_size=2), min_size=1, max_size=9))
def test_episodes_end_where_a_plain_loop_ends_them(steps):
    ends, acts, terminated, state = [], [], [], [".", "."]
    for index, step in enumerate(steps):
        acts.append([x == "." for x in state])
        state = [
            new if new == "T" or old == "." else old for old, new in zip(state, step, strict=True)
        ]
        terminated.append([x == "T" for x in state])
        if "." not in state or index == len(steps) - 1:
            ends, state = [*ends, index], [".", "."]
    flags = np.array(steps)
    for given_acts in (None, np.array(acts)):
        found = Episodes.of(flags == "T", flags == "C", given_acts)
        assert (found.ends.tolist(), found.acts.tolist()) == (ends, acts)
        assert found.terminated.tolist() == terminated


class Pictured(Clock):
    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        own = {"state": timestep.obs.agent_state, "rgb": jnp.full((2, 3, 8, 8), 200, jnp.uint8)}
        return timestep.replace(obs=timestep.obs.replace(agent_state=own))


class Fussy(Orchard):
    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        mask = timestep.obs.action_mask.at[:, 5].set(False)
        return timestep.replace(obs=timestep.obs.replace(action_mask=mask))


def collected(env):
    """The rows of whole episodes, and their steps as arrays."""

    def policy(key, obs):
        return envs.random_action(key, env.spec, obs)

    rows = jax.device_get(rollout.collect(jax.random.key(0), env, policy, steps=20))
    last = rows.timestep.last[0]
    rows = jax.tree.map(lambda x: x[:, : np.flatnonzero(last)[-1] + 1].copy(), rows)
    rows.action[rows.timestep.last] = 0
    at = np.flatnonzero(~rows.timestep.last[0])
    before, after = (jax.tree.map(lambda x, i=i: x[0, i], rows.timestep) for i in (at, at + 1))
    arrays = {
        "actions": rows.action[0, at],
        "rewards": after.reward[:, 0] if env.spec.shared_reward else after.reward,
        "terminations": after.terminated,
        "truncations": after.truncated,
    }
    for prefix, obs in [("", before.obs), ("next_", after.obs)]:
        arrays[f"{prefix}observations"] = obs.agent_state
        if isinstance(env, Fussy | Pictured):
            arrays[f"{prefix}global_states"] = obs.global_state[:, 0]
        if isinstance(env, Fussy):
            arrays[f"{prefix}action_masks"] = obs.action_mask
    return rows, arrays


@pytest.mark.parametrize(
    "env", [Uneven(terminates=True), Matching(shared_reward=False), Pictured(), Fussy()], ids=repr
)
def test_arrays_give_the_rows_that_a_jax_env_gave(env):
    rows, arrays = collected(env)
    assert_same_rows(rollout.from_arrays(env, **arrays), rows)
    for name, message in [("global_states", "critics see more"), ("action_masks", "forbids some")]:
        if name in arrays:
            with pytest.raises(ValueError, match=message):
                rollout.from_arrays(env, **{k: x for k, x in arrays.items() if name not in k})


def test_actions_may_be_in_bounds_of_their_own_and_may_be_clipped():
    env = Probe(agents=1, actions=2)
    arrays = five_steps(
        observations=np.zeros(7), actions=[[0, 3], [10, -3], [5, 0], [0, 0], [0, 4]]
    )
    arrays["action_bounds"] = [0, -3], [10, 3]
    with pytest.raises(ValueError, match=r"actions\[4, 1\] is 4, and must be within \[-3, 3\]"):
        rollout.from_arrays(env, **arrays)
    rows = rollout.from_arrays(env, **arrays, clip_actions=True)
    assert rows.action[~rows.timestep.last][:, 0].tolist() == [
        [-1, 1],
        [1, -1],
        [0, 0],
        [-1, 0],
        [-1, 1],
    ]
    scaled = five_steps(actions=[-1, -0.5, 0, 0.5, 1], action_bounds=(-1, 1))
    assert_same_rows(*(rollout.from_arrays(PENDULUM, **x) for x in (scaled, five_steps())))


@dataclasses.dataclass
class Leaving(ParallelEnv):
    """Unequal agents. The scout terminates after two steps, and the other is cut off after four."""

    log: list
    discrete: bool
    possible_agents = ("scout", "carrier")

    def observation_space(self, agent):
        if agent == "scout":
            return spaces.Dict(
                cell=spaces.Discrete(3, start=1), speed=spaces.Box(-1, 1, (2,), seed=0), seed=0
            )
        return spaces.Box(-1, 1, (2, 3))

    def action_space(self, agent):
        if self.discrete:
            return (
                spaces.MultiDiscrete([2, 3]) if agent == "scout" else spaces.Discrete(4, start=-1)
            )
        return spaces.Box(0, 5, (1,)) if agent == "scout" else spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.rng = (
            list(self.possible_agents),
            0,
            np.random.default_rng(seed),
        )
        return self.look()

    def state(self):
        return np.array([self.time, 7.0])

    def look(self):
        seen = {"carrier": self.rng.uniform(-1, 1, (2, 3))}
        if "scout" in self.agents:
            seen["scout"] = {"cell": 1 + self.time, "speed": self.rng.uniform(-1, 1, 2)}
        mask = np.arange(4) != self.time
        self.shown = {
            "observations": {"scout": {"cell": 1, "speed": np.full(2, 9.0)}} | seen,
            "global_states": self.state(),
            **({"action_masks": {"carrier": mask}} if self.discrete else {}),
        }
        return seen, {"carrier": {"action_mask": mask}}

    def step(self, actions):
        before, self.time = self.shown, self.time + 1
        seen, infos = self.look()
        rewards = {x: self.rng.normal() for x in self.agents}
        ended = {x: x == "scout" and self.time == 2 for x in self.agents}
        cut = dict.fromkeys(self.agents, self.time == 4)
        self.agents = [x for x in self.agents if not (ended[x] or cut[x])]
        step = {"actions": {"scout": np.full(self.action_space("scout").shape, -7)} | actions}
        for name, x in [("rewards", rewards), ("terminations", ended), ("truncations", cut)]:
            step[name] = {"scout": 0} | x
        self.log.append(step | before | {f"next_{name}": x for name, x in self.shown.items()})
        return seen, rewards, ended, cut, infos


@pytest.mark.parametrize(
    ("discrete", "options"),
    [(True, {}), (False, {"use_state": False}), (True, {"team_reward": True})],
)
def test_arrays_give_the_rows_that_a_pettingzoo_env_gave(discrete, options, monkeypatch):
    monkeypatch.setattr(hosted, "_CHUNK", 4)
    log = []
    env = envs.from_pettingzoo(lambda: Leaving(log, discrete), workers=0, **options)
    rows, arrays = played(env, 2), jax.tree.map(lambda *x: np.stack(x), *log)
    stateless = {name: x for name, x in arrays.items() if "global_states" not in name}
    good, bad = (stateless, arrays) if "use_state" in options else (arrays, stateless)
    assert_same_rows(rollout.from_arrays(env, **good), rows)
    with pytest.raises(ValueError, match="global_states"):
        rollout.from_arrays(env, **bad)
    if discrete:
        arrays["actions"]["carrier"][5] = 0
        with pytest.raises(ValueError, match="in step 5, agent carrier takes an action that its"):
            rollout.from_arrays(env, **arrays)


def test_the_agents_of_a_host_env_may_share_one_array():
    class Pair(gymnasium.Env):
        observation_space = spaces.Tuple([spaces.Box(0, 9, (2,))] * 2)
        action_space = spaces.Tuple([spaces.Box(0, 4, (1,)), spaces.Box(0, 8, (1,))])

    env, seen = envs.from_gymnasium(Pair), np.arange(28).reshape(7, 2, 2)
    rows = rollout.from_arrays(env, **five_steps(observations=seen, actions=np.full((5, 2), 4)))
    assert rows.timestep.obs.agent_state[0].tolist() == seen.tolist()
    assert rows.action[0, 0].tolist() == [[1], [0]]
    with pytest.raises(ValueError, match=r"actions has shape \[5\], and the env needs \[steps, 2,"):
        rollout.from_arrays(env, **five_steps(observations=seen))


LAKE_STEPS = {"observations": [0, 1, 0, 4, 8], "actions": [2, 1, 1, 1, 3]}


@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        (PENDULUM, {"observations": np.zeros((5, 4))}, "[5, 4], and the env needs [steps, 3]"),
        (PENDULUM, {"observations": np.zeros((6, 3))}, "6 entries, and needs 5, one for each step"),
        (PENDULUM, {"observations": [[0, 0, 0], [0]]}, "its entries differ in shape"),
        (PENDULUM, {"observations": [{"x": 1}] * 5}, "give a dict of arrays, not a list of dicts"),
        (PENDULUM, {"observations": {"x": np.zeros((5, 3))}}, "the array observations is missing"),
        (PENDULUM, {"next_observations": np.zeros((5, 3))}, "observations[1] differs from next_"),
        (PENDULUM, {"rewards": [0, 0, np.nan, 0, 1e39]}, "rewards[2] is nan (2 values are wrong)"),
        (PENDULUM, {"rewards": [0, 0]}, "rewards has 2 entries, and needs one for each of the 5"),
        (PENDULUM, {"rewards": ["1"] * 5}, "rewards must be an array of numbers, not of <U1"),
        (PENDULUM, {"rewards": np.zeros((5, 2))}, "rewards has shape [5, 2]"),
        (PENDULUM, {"actions": []}, "actions has shape [0], and needs an entry per step"),
        (
            PENDULUM,
            {"actions": [0, 0, 0, 2.01, 0]},
            "actions[3] is 2.01, and must be within [-2, 2]",
        ),
        (PENDULUM, {"action_bounds": (1, -1)}, "finite and in order"),
        (PENDULUM, {"action_bounds": 2}, "action_bounds must be (low, high)"),
        (PENDULUM, {"terminations": [0, 0.5, 0, 0, 0]}, "[1] is 0.5, and must be true or false"),
        (PENDULUM, {"terminations": [0] * 5, "truncations": [1] * 5}, "every step is truncated"),
        (PENDULUM, {"action_masks": np.ones((5, 1))}, "this env has no use for action_masks"),
        (
            LAKE,
            LAKE_STEPS | {"actions": [0, 4, 0, 0, 0]},
            "is 4, and must be a whole number from 0",
        ),
        (LAKE, LAKE_STEPS | {"observations": [0, 0.5, 0, 0, 0]}, "observations[1] is 0.5"),
        (LAKE, LAKE_STEPS | {"action_bounds": (0, 3)}, "discrete, so leave out action_bounds"),
        (
            LAKE,
            LAKE_STEPS | {"observations": [0] * 7, "action_masks": np.ones((5, 4))},
            "the final",
        ),
        (Matching(), {"rewards": np.eye(5, 2)}, "rewards[0] differs between the agents"),
        ("Pendulum-v1", {}, "env must be an Env"),
    ],
)
def test_a_mistake_is_named(env, changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        rollout.from_arrays(env, **five_steps(**changes))


def test_an_episode_that_outlasts_the_envs_needs_its_final_observation():
    env = envs.from_gymnasium(lambda: gymnasium.make("Pendulum-v1"), time_limit=2)
    with pytest.raises(ValueError, match="an episode of 3 steps, and the env's have at most 2"):
        rollout.from_arrays(env, **five_steps())
    rows = rollout.from_arrays(env, **five_steps(observations=np.zeros((7, 3))))
    assert rows.timestep.step.max() == 3


def test_a_file_names_the_arrays_in_a_dict_by_their_path():
    env = Pictured()
    rows, arrays = collected(env)
    for name in ("observations", "next_observations"):
        arrays |= {f"{name}/{key}": x for key, x in arrays.pop(name).items()}
    np.savez("demos.npz", **arrays | {"actions": 3 * arrays["actions"]}, action_bounds=[-3, 3])
    assert_same_rows(read(Path("demos.npz"), env), rows)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"next_obs": np.zeros((5, 3))}, "in demos.npz, this env has no use for next_obs"),
        ({"observations": {"x": 1}}, "in demos.npz, observations is not a plain array of numbers"),
    ],
)
def test_a_mistake_in_a_file_is_named(extra, message):
    np.savez("demos.npz", **five_steps(**extra))
    with pytest.raises(ValueError, match=message):
        read(Path("demos.npz"), PENDULUM)
    with pytest.raises(ValueError, match="does not say how to make its env"):
        maqac.train(algorithm="bc", data="demos.npz")


@pytest.mark.slow
def test_the_command_clones_a_file_of_arrays():
    cues, ends = np.random.default_rng(0).uniform(-0.5, 0.5, (1000, 2)), np.arange(1000) % 5 == 4
    arrays = {"rewards": np.zeros(1000), "terminations": ends, "truncations": np.zeros(1000, bool)}
    np.savez("demos.npz", observations=cues, actions=5 + 5 * cues, action_bounds=[0, 10], **arrays)
    flags = "--actor-width 24 --actor-depth 1 --actor-lr 3e-3 --steps 1600 --out run"
    main(f"train --env tests.probes:Matching --algo bc --data demos.npz {flags}".split())
    lines = [json.loads(x) for x in Path("run/metrics.jsonl").read_text().splitlines()]
    assert lines[0]["eval_return"] < -0.3
    assert lines[-1]["eval_return"] > -0.01

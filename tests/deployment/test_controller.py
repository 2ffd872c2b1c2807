"""A policy on PettingZoo's dicts, and with no global state."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import maqac
from maqac import envs
from maqac.rollout import View
from maqac_envs.hosted.interface import Agent, Interface
from tests.deployment.policies import (
    CHOOSING,
    KEY,
    SMOOTH,
    Nested,
    actions_of,
    episodes,
    observation_of,
    random_policy,
)
from tests.probes import Clock, Orchard, small
from tests.trivial import Trivial


@dataclasses.dataclass(frozen=True)
class Shifts(Clock):
    """Agent 1 has one action dimension of two, leaves at step 2, and is replaced at step 3."""

    actions: int = 2
    length: int = 6
    shared_reward: bool = False

    def reward(self, state, action):
        return action[:, 0] + 1

    def timestep(self, state, reward):
        timestep, is_away = super().timestep(state, reward), jnp.array([False, state["step"] == 2])
        mask = jnp.array([[True, True], [True, False]])
        obs = timestep.obs.replace(action_mask=mask, active=~is_away)
        return timestep.replace(obs=obs, terminated=is_away)


class Recording(envs.Env):
    """Keeps every timestep of `env`."""

    def __init__(self, env):
        self.env, self.timesteps = env, []

    @property
    def spec(self):
        return self.env.spec

    def reset(self, key):
        return self._noted(*self.env.reset(key))

    def step(self, key, state, action):
        return self._noted(*self.env.step(key, state, action))

    def _noted(self, state, timestep):
        jax.debug.callback(self.timesteps.append, timestep, ordered=True)
        return state, timestep


def played(inner, act_in):
    """The dicts of actions in two episodes, and the second's timesteps [steps, 1, ...]."""
    recording = Recording(inner)
    env = envs.to_pettingzoo(recording)
    act = act_in(env)
    for seed in range(2):
        getattr(act, "reset", list)()
        jax.effects_barrier()
        recording.timesteps.clear()
        (observations, infos), rewards, answers = env.reset(seed=seed), None, []
        while env.agents:
            answers.append(act(observations, infos, rewards))
            assert list(answers[-1]) == env.agents
            assert all(env.action_space(k).contains(x) for k, x in answers[-1].items())
            observations, rewards, _, _, infos = env.step(answers[-1])
    jax.effects_barrier()
    return answers, jax.tree.map(lambda *xs: np.stack(xs)[:, None], *recording.timesteps)


def assert_answers(answers, expected):
    for answer, joint in zip(answers, np.asarray(expected)[:-1, 0], strict=True):
        for name, action in answer.items():
            own = np.ravel(joint[int(name.split("_")[1])])[: np.size(action)]
            np.testing.assert_allclose(np.ravel(action), own, atol=1e-6)


@pytest.mark.parametrize("history", [1, 2])
def test_an_actor_needs_no_global_state(history):
    policy = random_policy(SMOOTH, small(), history=history)
    timesteps = episodes(observation_of(SMOOTH))
    alone = timesteps.replace(obs=timesteps.obs.replace(global_state=None))
    np.testing.assert_array_equal(actions_of(policy, alone), actions_of(policy, timesteps))


@pytest.mark.parametrize("inner", [CHOOSING, Nested(length=3, discrete=False)])
def test_a_policy_answers_a_dict_with_a_dict(inner):
    policy = random_policy(inner, small())
    answers, timesteps = played(inner, lambda env: lambda seen, infos, _: policy(seen, infos))
    assert_answers(answers, actions_of(policy, timesteps))


def test_infos_carry_the_masks_and_a_key_explores():
    policy, obs = random_policy(CHOOSING, small()), CHOOSING.reset(KEY)[1].obs
    seen = {f"agent_{slot}": obs.agent_state[slot] for slot in (2, 0)}
    free = policy(seen)
    infos = {name: {"action_mask": np.arange(6) == (x + 1) % 6} for name, x in free.items()}
    assert policy(KEY, seen, infos) == {name: (x + 1) % 6 for name, x in free.items()}
    exploring = policy.replace(explore=True)
    expected = exploring(KEY, obs)
    assert exploring(KEY, seen) == {"agent_2": expected[2], "agent_0": expected[0]}
    act = exploring.controller(key=KEY)
    assert len({act(seen)["agent_0"] for _ in range(30)}) > 1
    with pytest.raises(ValueError, match="needs a key"):
        exploring(seen)


@pytest.mark.slow
def test_a_controller_keeps_history_and_memory_while_agents_come_and_go():
    views = {"obs": View(shift="-2:0"), "actions": View(shift=-1), "rewards": View(shift=-1)}
    policy = random_policy(Shifts(), small(memory="gru"), views=views)
    answers, timesteps = played(Shifts(), policy.controller)
    assert [list(x)[1:] for x in answers[1:4]] == [["agent_1"], [], ["agent_1_1"]]
    assert_answers(answers, actions_of(policy, timesteps))

    seen, act = {"agent_0": np.zeros(2)}, policy.controller()
    with pytest.raises(ValueError, match=r"remembers its episode.*policy.controller"):
        policy(seen)
    act(seen)
    with pytest.raises(ValueError, match="sees its rewards"):
        act(seen)


def test_a_learner_of_ones_own_takes_the_shapes_from_the_env():
    policy = random_policy(SMOOTH, Trivial())
    with pytest.raises(ValueError, match=r"policy.controller\(env\)"):
        policy({"agent_0": np.zeros(13)})
    answers, timesteps = played(SMOOTH, policy.controller)
    assert_answers(answers, actions_of(policy, timesteps))


def test_a_policy_from_an_outside_env_has_its_names_bounds_and_sizes():
    pilot = Agent.of("pilot", spaces.Box(0, 1, (13,)), spaces.Box(0, 10, (6,)), "pilot")
    gunner = Agent.of("gunner", spaces.Discrete(3), spaces.Box(-4, 0, (2,)), "gunner")
    env, interface = Orchard(discrete=False), Interface((pilot, gunner), "dict", state_size=12)
    maqac.save(random_policy(env, small()).replace(interface=interface), "policy.npz")
    policy, features = maqac.load("policy.npz"), np.float32([np.linspace(0, 1, 13), np.eye(13)[2]])
    mask = np.arange(6) < np.array([[6], [2]])
    joint = policy(KEY, envs.Observation(features, None, mask, np.ones(2, bool)))
    answer = policy({"gunner": 2, "pilot": features[0]})
    np.testing.assert_allclose(answer["pilot"], 5 + 5 * joint[0], atol=1e-5)
    np.testing.assert_allclose(answer["gunner"], -2 + 2 * joint[1, :2], atol=1e-5)
    assert list(policy({"gunner": 2})) == ["gunner"]
    assert policy({}) == {}


def lookouts(names, container, **options):
    """A policy with the shapes of `Shifts`, as if an outside env had agents of these `names`."""
    env = Shifts(shared_reward=options.pop("team_reward", False))
    space = spaces.Box(-9, 9, observation_of(env).agent_state.shape[1:])
    agents = tuple(Agent.of(name, space, spaces.Box(0, 4, (2,)), "it") for name in names)
    return random_policy(env, small(), **options).replace(interface=Interface(agents, container, 1))


def test_actions_are_under_the_envs_own_names():
    names = [("red", 0), ("blue", 0)]
    assert list(lookouts(names, "dict")(dict.fromkeys(names, np.ones(2)))) == names


def test_a_gymnasium_envs_observation_needs_no_key():
    policy, seen = lookouts([0, 1], "tuple"), (np.ones(2), np.zeros(2))
    expected = policy.controller()(seen)
    for arguments in [(seen,), (seen, {}), (KEY, seen), (jax.random.PRNGKey(0), seen, {})]:
        np.testing.assert_array_equal(policy(*arguments), expected)


def test_a_team_sees_the_mean_of_the_rewards_that_were_paid():
    views = {"obs": View(), "rewards": View(shift=-1)}
    policy = lookouts("ab", "dict", team_reward=True, views=views)

    def after(rewards):
        act, seen = policy.controller(), dict.fromkeys("ab", np.ones(2))
        act(seen)
        return act(seen, None, rewards)["a"].tolist()

    assert after({"a": 3, "b": -1}) == after({"a": 1, "b": 1}) == after({"a": np.ones(1)})
    assert after({"a": 3, "b": 3}) != after({"a": 1, "b": 1})


def test_an_env_with_other_action_bounds_is_refused():
    env = envs.to_pettingzoo(SMOOTH)
    env.action_space = lambda name: spaces.Box(-2, 2, (SMOOTH.spec.action_size,))
    with pytest.raises(ValueError, match=r"acts in \[-1, 1\], and the env's action space is Box"):
        random_policy(SMOOTH, small()).controller(env)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"red_0": np.zeros(13)},), "unknown agent 'red_0'"),
        (({"agent_3": np.zeros(13)},), "has 3 agents"),
        (({"agent_0": np.zeros(12)},), r"observation of agent_0 must have shape \(13,\)"),
        (({"agent_0": np.zeros(13)}, {"agent_0": {"action_mask": [1]}}), "action mask of agent_0"),
        ((KEY, np.zeros((3, 13))), "takes an Observation, or a dict"),
        ((KEY,), r"call policy\(key, obs\)"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        random_policy(CHOOSING, small())(*arguments)

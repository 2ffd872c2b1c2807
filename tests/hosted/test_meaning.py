"""An outside env means here what it means in a plain loop."""

import functools
import random
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pettingzoo
import pytest
import supersuit
from gymnasium import spaces, wrappers
from pettingzoo.utils import BaseParallelWrapper

import maqac
from maqac import envs, rollout
from maqac.deployment.env_actions import env_actions
from maqac_envs.hosted.interface import Interface
from maqac_envs.hosted.tasks import rivals_in
from maqac_rollout.history import History
from tests.deployment.policies import random_policy
from tests.hosted.outside import Aim
from tests.probes import small

KEY = jax.random.key(0)
NOISE = np.random.default_rng(0)
UNIT = spaces.Box(0, 99, (1,))


class Shifts(pettingzoo.ParallelEnv):
    """Each sees the step. `early` is truncated after 3 steps, and `late` after 6."""

    possible_agents, render_mode = ("early", "late"), None

    def __init__(self, max_cycles=None):
        self.metadata, self.max_cycles = {}, max_cycles

    def observation_space(self, agent):
        return UNIT

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.age = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, np.zeros(1)), {x: {} for x in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.age += 1
        cut = {name: self.age >= (3 if name == "early" else 6) for name in actions}
        self.agents = [name for name in cut if not cut[name]]
        seen = dict.fromkeys(cut, np.full(1, self.age))
        return seen, self.pay(actions), dict.fromkeys(cut, False), cut, {x: {} for x in cut}

    def pay(self, actions):
        return dict.fromkeys(actions, 1.0)


class ShiftsInTuples(gymnasium.Env):
    observation_space = spaces.Tuple([UNIT] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros((2, 1)), {}

    def step(self, action):
        self.age += 1
        cut = [self.age >= 3, self.age >= 6]
        return np.full((2, 1), self.age), [self.age <= 3, 1], [False] * 2, cut, {}


def hosted(make, **options):
    adapt = envs.from_gymnasium if isinstance(make(), gymnasium.Env) else envs.from_pettingzoo
    return adapt(make, workers=0, **options)


def collected(env, steps):
    def policy(key, obs):
        return envs.random_action(key, env.spec, obs)

    return rollout.collect(KEY, env, policy, steps=steps)


@pytest.mark.parametrize("make", [Shifts, ShiftsInTuples])
def test_an_agent_truncated_alone_is_bootstrapped_from_its_last_observation(make):
    rows = collected(hosted(make), 8)
    assert np.argwhere(rows.timestep.cut[0]).tolist() == [[3, 0]]
    steps = jax.jit(lambda: rollout.SequenceBatch(rows, None, n_step=2).transitions(0.5)[0])()
    steps = jax.tree.map(lambda x: np.array(x[0]), steps)
    assert steps.obs.active.T.tolist() == [[1, 1, 1, 0, 0, 0], [1] * 6]
    assert steps.next_obs.agent_state[:3, 0, 0].tolist() == [2, 3, 3]

    replay = rollout.Replay(rows, head=jnp.int32(0), filled=jnp.int32(8))
    batch = jax.jit(lambda: replay.sample(KEY, batch_size=64, gamma=0.5, n_step=3))()
    for x in (steps, batch):  # 1 for ever is worth 2
        value = x.reward + x.discount * 2 * x.next_obs.active
        assert set(np.array(value)[x.obs.active]) == {2}


def test_an_agent_truncated_alone_passes_the_check_and_goes_back_through_the_adapter():
    envs.check(hosted(Shifts))
    env, cuts = envs.to_pettingzoo(hosted(Shifts)), []
    env.reset(seed=0)
    while env.agents:
        cuts.append(list(env.step(dict.fromkeys(env.agents, 0))[3].values()))
    assert cuts == [[0, 0], [0, 0], [1, 0], [0], [0], [1]]


def test_a_history_keeps_the_last_observation_of_an_agent_truncated_alone():
    env, views = hosted(Shifts), {"obs": rollout.View(shift="-1:0")}
    state, timestep = env.reset(KEY)
    history, action = History.start(views, timestep.obs), jnp.zeros(2, int)
    for _ in range(3):
        state, timestep = env.step(KEY, state, action)
        history = history.push(action, timestep)
    assert history.observation().agent_state["obs"][0, :, 0].tolist() == [2, 3]


def test_a_team_goes_on_without_the_agent_that_is_truncated():
    timestep = collected(hosted(Shifts, team_reward=True), 8).timestep
    assert timestep.cut is None
    assert timestep.obs.active[0, :7, 0].tolist() == [1, 1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize(("claimed", "limit"), [(4, None), (6, 6), (True, None), (10**12, None)])
def test_max_cycles_counts_only_if_the_env_keeps_to_it(claimed, limit):
    assert hosted(lambda: Shifts(claimed)).spec.max_steps == limit


def test_a_limit_that_an_env_claims_ends_no_episode():
    class Longer(Aim):
        spec = gymnasium.envs.registration.EnvSpec("Longer-v0", max_episode_steps=2)

    for env in (hosted(Longer), envs.TimeLimit(hosted(Longer), 9)):
        assert collected(env, 7).timestep.step.tolist() == [[0, 1, 2, 3, 4, 5, 0]]
        found = rollout.evaluate(KEY, env, lambda key, obs: jnp.zeros((1, 1)), episodes=1)
        assert found.lengths.tolist() == [5]


def paying(pay, agents="ab"):
    """A game of one step."""

    class Game(Shifts):
        possible_agents = tuple(agents)

        def reset(self, seed=None, options=None):
            self.luck = np.random.default_rng(seed)
            return super().reset()

        def step(self, actions):
            rewards = dict(zip(actions, pay(self.luck, *actions.values()), strict=True))
            self.agents = []
            return {}, rewards, dict.fromkeys(actions, True), {}, {}

    return hosted(Game)


@pytest.mark.parametrize(
    ("make", "are_rivals"),
    [
        (lambda: paying(lambda _, a, b: (a - 2 * b, b - 2 * a)), True),
        (lambda: paying(lambda _, a, b: (100 + (a == b), 7 + 9 * (a != b))), True),
        (lambda: paying(lambda _, *bids: np.eye(4)[sum(bids) % 4], "abcd"), True),
        (lambda: paying(lambda _, a, b: (a, b)), False),
        (lambda: paying(lambda luck, a, b: np.eye(2)[luck.integers(2)] * (a + b + 1)), False),
        (lambda: paying(lambda _, *all: NOISE.normal(size=5), "abcde"), False),
        (lambda: envs.make("pettingzoo:mpe2.simple_crypto_v3"), True),
        (lambda: envs.make("pettingzoo:mpe2.simple_tag_v4"), True),
        (lambda: envs.make("pettingzoo:mpe2.simple_speaker_listener_v4"), False),
        (lambda: envs.make("pettingzoo:mpe2.simple_spread_v4"), False),
        (lambda: envs.make("gymnasium:lbforaging:Foraging-5x5-2p-1f-v3"), False),
        (lambda: envs.make("gymnasium:lbforaging:Foraging-8x8-2p-2f-v3"), False),
        (lambda: envs.make("gymnasium:rware:rware-tiny-2ag-v2", max_steps=50), False),
    ],
)
def test_rivals_are_known_by_their_rewards_and_not_by_their_names(make, are_rivals):
    assert (rivals_in(make()) is not None) == are_rivals


def test_an_env_that_exits_in_a_trial_does_not_end_the_program():
    assert rivals_in(paying(lambda *_: sys.exit())) is None


def test_agents_that_are_paid_alike_are_not_played_for_long():
    steps = []

    class Team(Shifts):
        def step(self, actions):
            steps.append(sum(actions.values()))
            seen = dict.fromkeys(actions, np.zeros(1))
            return seen, dict.fromkeys(actions, float(steps[-1])), {}, {}, {}

    assert rivals_in(hosted(Team)) is None
    assert len(steps) == 2000


@pytest.mark.parametrize("name", ["vdn", "qmix"])
def test_one_value_is_refused_for_rivals_alone(name):
    with pytest.raises(ValueError, match="team_reward"):
        maqac.make_trainer(paying(lambda _, a, b: (a - b, b - a)), name)
    assert maqac.make_trainer(paying(lambda _, a, b: (a, b)), name).env.spec.num_agents == 2


BOXES = [
    spaces.Box(-0.1, 0.3, (1,), np.float64),
    spaces.Box(0.1, np.inf, (2,), np.float64),
    spaces.Box(1e31, 2e31, (1,), np.float64),
    spaces.Box(-0.1, 0.3, (1,), np.longdouble),
    spaces.Box(-0.1, 0.3, (), np.float32),
    spaces.Box(-0.1, 0.3, (2, 2), np.float16),
    spaces.Box(65000, np.inf, (1,), np.float16),
    spaces.Box(-np.inf, np.inf, (1,), np.int64),
    spaces.Box(120, np.inf, (1,), np.int8),
    spaces.Box(-(2**31), 2**31 - 1, (1,), np.int32),
    spaces.Box(0, 255, (1,), np.uint8),
    spaces.Box(0, 1, (2,), bool),
]
WIDE = [
    spaces.Box(-(2**63), 2**63 - 1, (1,), np.int64),
    spaces.Box(2**60 + 1, 2**61 - 1, (1,), np.int64),
    spaces.Box(0.1, 0.1, (1,), np.float64),
    spaces.Box(1e9, 1e9 + 1, (1,), np.float64),
    spaces.Discrete(3, start=2**40),
]
CHOICES = [
    spaces.Discrete(3, start=-5),
    spaces.MultiBinary([2, 2]),
    spaces.MultiDiscrete([2, 3], np.uint8, start=[1, 7]),
]


@pytest.mark.parametrize("space", BOXES + WIDE + CHOICES, ids=str)
def test_every_action_is_inside_its_space_in_training_and_in_an_exported_file(space):
    interface = Interface.from_json(Interface.of_gymnasium(UNIT, space).to_json())
    size = interface.spec().action_size
    actions = np.float32([-9, -1, -0.999, 0, np.nan, 0.3, 1, np.inf])[:, None, None].repeat(size, 2)
    if interface.spec().discrete:
        actions = np.arange(size, dtype=np.int32)[:, None]
    trained = [x for (x,) in interface.to_env_actions(actions)]
    assert all(map(space.contains, trained))
    export = jax.jit(jax.vmap(functools.partial(env_actions, interface)))
    if any(space is x for x in WIDE):
        with pytest.raises(ValueError, match="32 bits"):
            export(actions)
        return
    exported = [np.array(x) for x in np.array(export(actions)["env_action"])]
    assert all(map(space.contains, exported))
    np.testing.assert_allclose(np.array(exported, float), np.array(trained, float), 1e-3, 1e-6)


def test_action_bounds_stand_in_for_those_that_a_box_lacks():
    class Open(Aim):
        action_space = spaces.Box(np.float32([-np.inf, 1]), np.inf)

    interface = hosted(Open, action_bounds=(-50, 50)).env.blueprint.interface
    assert interface.to_env_action(np.float32([[0.5, -1]]), [True]).tolist() == [25, 1]
    for make, bounds in [(Open, (3, 2)), (Open, (-2, 0)), (Open, "12"), (Aim, (0, 1))]:
        with pytest.raises(ValueError, match="action_bounds"):
            hosted(make, action_bounds=bounds)


def test_a_mask_of_bits_allows_what_gymnasium_samples():
    space, mask = spaces.MultiBinary(4, seed=0), np.int8([0, 2, 1, 2])
    interface = Interface.of_gymnasium(UNIT, space)
    legal = interface.observation([0], {"action_mask": mask}).action_mask[0]
    allowed = {tuple(x) for (x,) in interface.to_env_actions(np.flatnonzero(legal)[:, None])}
    assert allowed == {tuple(space.sample(mask)) for _ in range(99)}
    flags = {"action_mask": [[1, 0], [1, 1], [0, 1], [1, 1]]}
    assert (interface.observation([0], flags).action_mask[0] == legal).all()


class Doors(Aim):
    action_space = spaces.Discrete(3)

    def action_masks(self):
        return np.arange(3) == self.age % 3

    def step(self, action):
        assert action == self.age % 3
        self.age += 1
        return self.target, 0.0, False, self.age == 5, {}


class ByName(Shifts):
    def action_masks(self):
        return {name: np.arange(3) == self.age % 3 for name in self.agents}


class ByArgument(Shifts):
    def action_masks(self, agent):
        assert agent in self.agents
        return np.arange(3) == self.age % 3


class EndToEnd(ShiftsInTuples):
    def action_masks(self):
        return np.tile(np.arange(3) == self.age % 3, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(Doors(), 4)),
        lambda: supersuit.flatten_v0(ByName()),
        lambda: BaseParallelWrapper(ByArgument()),
        EndToEnd,
    ],
)
def test_masks_come_from_a_method_under_any_wrappers(make):
    rows = collected(hosted(make), 12)
    assert (rows.action[0, :, -1] == rows.timestep.step[0] % 3)[~rows.timestep.last[0]].all()


def test_a_saved_policy_asks_the_env_for_its_masks_and_never_acts_without_them():
    maqac.save(random_policy(hosted(Doors), small()), "policy.npz")
    policy, env = maqac.load("policy.npz"), wrappers.TimeLimit(Doors(), 9)
    act, obs = policy.controller(env), env.reset()[0]
    for expected in range(3):
        assert act(obs) == expected
        env.step(expected)
    assert policy(obs, {"action_mask": [0, 0, 1]}) == 2
    with pytest.raises(ValueError, match="action_masks"):
        policy(obs, {})


def test_a_policy_never_acts_without_the_infos_that_hold_its_masks():
    maqac.save(random_policy(envs.make("gymnasium:Taxi-v4", workers=0), small()), "policy.npz")
    policy, (obs, info) = maqac.load("policy.npz"), gymnasium.make("Taxi-v4").reset(seed=0)
    assert info["action_mask"][policy(obs, info)]
    with pytest.raises(ValueError, match="masks in the info"):
        policy(obs)


def test_a_refusal_of_far_actions_names_bounds_that_keep_them():
    class Open(Aim):
        action_space = spaces.Box(-np.inf, np.inf, (1,))

    arrays = {"observations": [20.0, 20.0], "actions": [3.0, -120.0], "rewards": [0.0, 0.0]}
    arrays |= {"terminations": [False, True], "truncations": [False, False]}
    with pytest.raises(ValueError, match=r"action_bounds=\[-120,120\]"):
        rollout.from_arrays(hosted(Open), **arrays)
    rows = rollout.from_arrays(hosted(Open, action_bounds=[-120, 120]), **arrays)
    np.testing.assert_allclose(120 * rows.action[0, :2].ravel(), [3, -120], rtol=1e-5)


class Average:
    total, count = 0.0, 0

    def __call__(self, x, *space):
        self.total, self.count = self.total + x, self.count + 1
        return x - self.total / self.count


class Centred(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.reward = Average()


class Forgetful(Centred):
    def reset(self, **options):
        self.reward = Average()
        return super().reset(**options)


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = wrappers.utils.RunningMeanStd()

    def reward(self, reward):
        self.moments.update(np.array([reward]))
        return reward / np.sqrt(self.moments.var)


def frozen(env):
    env.update_running_mean = False
    return env


class Late(gymnasium.RewardWrapper):
    """It adds noise of its own, and centres the rewards once it has seen a hundred."""

    def __init__(self, env):
        super().__init__(env)
        self.seen, self.noise = [], np.random.default_rng()

    def reward(self, reward):
        self.seen.append(reward)
        return reward + self.noise.normal() - np.mean(self.seen) * (len(self.seen) > 100)


class Peak(gymnasium.RewardWrapper):
    most = 1e-9

    def reward(self, reward):
        self.most = max(self.most, abs(reward))
        return reward / self.most


class Unseeded(Aim):
    def reset(self, **options):
        return super().reset(seed=np.random.randint(999))


class Holder(Aim):
    def __init__(self, *inner):
        super().__init__()
        self._inner = inner


def with_noise(env, seed):
    noise = np.random.default_rng(seed)
    return wrappers.TransformReward(env, lambda x: x + noise.normal())


def test_a_wrapper_that_keeps_statistics_is_refused_by_name():
    shared = wrappers.utils.RunningMeanStd()

    def centred(reward):
        shared.update(np.array([reward]))
        return reward - shared.mean

    for name, make in {
        "NormalizeObservation": lambda: wrappers.TimeLimit(wrappers.NormalizeObservation(Aim()), 3),
        "NormalizeReward": lambda: Holder(wrappers.NormalizeReward(Aim())),
        "TransformReward": lambda: wrappers.TransformReward(Aim(), centred),
        "Peak": lambda: Peak(Aim()),
        "Late": lambda: Late(Aim()),
        "Scaled": lambda: Scaled(wrappers.TransformReward(Aim(), lambda x: 0.0)),
        "Centred": lambda: Centred(Unseeded()),
        "TransformObservation": lambda: wrappers.TransformObservation(Aim(), Average(), None),
        "observation_lambda": lambda: supersuit.observation_lambda_v0(
            Shifts(), Average(), lambda x: x
        ),
    }.items():
        with pytest.raises(ValueError, match=f"{name} keeps statistics.*drop it"):
            hosted(make)


def test_a_wrapper_that_forgets_or_is_frozen_is_taken():
    for make in [
        lambda: frozen(wrappers.NormalizeObservation(Aim())),
        lambda: Forgetful(Aim()),
        lambda: wrappers.FrameStackObservation(Aim(), 2),
        lambda: wrappers.TransformReward(Aim(), lambda x: x + NOISE.normal()),
        lambda: with_noise(Aim(), seed=0),
        lambda: with_noise(Aim(), seed=None),
    ]:
        assert hosted(make).spec.num_agents == 1


def test_judging_a_wrapper_leaves_the_users_generators_unseeded():
    noise, draws = np.random.default_rng(), set()
    for _ in range(2):
        hosted(lambda: wrappers.TransformReward(Aim(), lambda x: x + noise.normal()))
        draws |= {noise.normal(), random.random()}
    assert len(draws) == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.TransformReward(Aim(), lambda x: np.array([x, x])),
        lambda: wrappers.TransformReward(ShiftsInTuples(), lambda x: [[1, 2], [3, 4]]),
        lambda: wrappers.TransformReward(ShiftsInTuples(), lambda x: np.ones(3)),
        type("Both", (Shifts,), {"pay": lambda self, actions: dict.fromkeys(actions, (1, 2))}),
    ],
)
def test_a_vector_reward_is_refused_by_name(make):
    env = hosted(make)
    state, timestep = env.reset(KEY)
    with pytest.raises(ValueError, match="the reward is a vector"):
        env.step(KEY, state, envs.random_action(KEY, env.spec, timestep.obs))


@pytest.mark.parametrize(
    ("seen", "acted", "problem"),
    [
        (spaces.Discrete(10**12), UNIT, "too large"),
        (spaces.Tuple([UNIT] * 10_001), UNIT, "too large"),
        (functools.reduce(lambda x, _: spaces.Dict(a=x), range(33), UNIT), UNIT, "32 deep"),
        (UNIT, spaces.Discrete(10**12), "takes 1 to 1,000,000"),
        (UNIT, spaces.MultiBinary(10**12), "takes 1 to 1,000,000"),
        (UNIT, spaces.MultiBinary(10**4), "combinations"),
        (UNIT, spaces.Box(0, 1, (0,)), "takes 1 to 1,000,000"),
        (spaces.Tuple([UNIT] * 10_001), spaces.Tuple([UNIT] * 10_001), "10,001 agents"),
    ],
    ids=range(8),
)
def test_a_space_beyond_the_limits_is_refused(seen, acted, problem):
    with pytest.raises(ValueError, match=problem):
        Interface.of_gymnasium(seen, acted)

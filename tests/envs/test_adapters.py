import dataclasses
import sys

import flax.struct
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec

from maqac import envs
from maqac_envs.adapters.gymnasium import to_gymnasium
from maqac_envs.adapters.pettingzoo import to_pettingzoo
from tests.opengl import require_gl
from tests.probes import Probe

# The checkers' other warnings are failures.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*infinity", "ignore:.*alternative render modes"
)


@dataclasses.dataclass(frozen=True)
class Stage(envs.Env):
    """Follows a script: a word per step, a letter per agent (a: active, t: terminated, -: neither).

    Agent i earns 10 i + step, and sees its last action and a fresh random number. Its first i + 1
    action dimensions are real; of discrete actions, all but number i are legal.
    """

    script: str
    discrete: bool = False
    shared: bool = False

    @property
    def spec(self):
        words = self.script.split()
        return envs.EnvSpec(
            num_agents=len(words[0]),
            action_size=3,
            discrete=self.discrete,
            max_steps=len(words) - 1,
            shared_reward=self.shared,
        )

    def reset(self, key):
        shape = (self.spec.num_agents,) if self.discrete else (self.spec.num_agents, 3)
        return self.step(key, -1, jnp.zeros(shape, jnp.int32 if self.discrete else jnp.float32))

    def step(self, key, state, action):
        step, agent = jnp.int32(state + 1), jnp.arange(self.spec.num_agents)
        letters = np.array([list(word) for word in self.script.split()])
        choices = jnp.arange(3)
        obs = envs.Observation(
            agent_state={"action": action, "noise": jax.random.uniform(key, (len(agent), 1))},
            global_state=jnp.full((1, 2), step, jnp.float32),
            action_mask=choices != agent[:, None] if self.discrete else choices <= agent[:, None],
            active=jnp.asarray(letters == "a")[step],
        )
        reward = ((10.0 * agent * (not self.shared) + step) * (step > 0)).astype(jnp.float32)
        terminated, last = jnp.asarray(letters == "t")[step], step == self.spec.max_steps
        return step, envs.TimeStep(obs, reward, terminated, last, step, {"clock": step * 0.5})


class Sight(flax.struct.PyTreeNode):
    image: jax.Array
    flags: list


class Nested(Probe):
    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        cue = state["cue"]
        sight = Sight(jnp.full((2, 3, 4, 4), 255, jnp.uint8), [cue > 0, cue.astype(jnp.bfloat16)])
        obs = timestep.obs.replace(agent_state={"sight": sight}, global_state={"own": cue[:, None]})
        return timestep.replace(obs=obs)


ALONE = Stage("a a a t")
CUT = Stage("aaa aaa aaa")
BATTLE = Stage("aaa a-a a-- ttt", discrete=True, shared=True)
TRAFFIC = Stage("a-- aa- ta- -t- --- a-a t-a a-a")
CASES = {
    "alone": ALONE,
    "alone discrete": Stage("a a a", discrete=True),
    "unequal": CUT,
    "battle": BATTLE,
    "traffic": TRAFFIC,
    "nested": Nested(),
}


def play(env):
    """The five dicts of each step of a PettingZoo episode, with `agents` after it."""
    env.reset(seed=0)
    steps = []
    while env.agents:
        outcome = env.step({name: env.action_space(name).sample() for name in env.agents})
        steps.append((*outcome, list(env.agents)))
    return steps


def pass_the_checkers(env, **options):
    check_env(to_gymnasium(env, **options))
    pair = [to_pettingzoo(env, **options) for _ in range(2)]
    parallel_api_test(pair[0], num_cycles=12)
    obs, _ = pair[0].reset()
    assert all(pair[0].observation_space(name).contains(obs[name]) for name in obs)
    assert pair[0].state_space.contains(pair[0].state())
    parallel_seed_test(pair.pop, num_cycles=4)


@pytest.mark.parametrize("name", CASES)
def test_the_libraries_own_checkers_pass(name):
    pass_the_checkers(CASES[name])


def test_the_checkers_pass_on_a_split_with_unequal_actions():
    pass_the_checkers(envs.make("mamujoco-pusher-3p", engine="c"))


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_task_has_the_spaces_and_the_ending_of_gymnasiums_own():
    env = to_gymnasium(envs.make("mujoco-reacher", engine="c"))
    reference = gymnasium.make("Reacher-v4")
    assert env.action_space == reference.action_space
    assert env.observation_space.shape == reference.observation_space.shape
    assert env.metadata["render_fps"] == reference.metadata["render_fps"]
    env.reset(seed=0), reference.reset(seed=0)
    action = np.zeros(2, np.float32)
    assert [env.step(action)[2:4] for _ in range(50)] == [
        reference.step(action)[2:4] for _ in range(50)
    ]


@pytest.mark.parametrize("adapt", [to_gymnasium, to_pettingzoo])
def test_render_shows_what_pixels_show(adapt):
    require_gl()
    task = envs.make("mujoco-reacher", engine="c", obs="rgb", render_size=480)
    env = adapt(task, render_mode="rgb_array")
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.render()
    env.reset(seed=0)
    if adapt is to_gymnasium:
        obs, space = env.step([1, 1])[0], env.observation_space
    else:
        obs, space = env.step({"agent_0": [1, 1]})[0]["agent_0"], env.observation_space("agent_0")
    assert space["rgb"] == spaces.Box(0, 255, (3, 480, 480), np.uint8)
    np.testing.assert_array_equal(env.render(), obs["rgb"].transpose(1, 2, 0))


@pytest.mark.parametrize("adapt", [to_gymnasium, to_pettingzoo])
def test_a_seed_decides_all_later_episodes_and_nothing_compiles_twice(adapt, compilations):
    env = adapt(ALONE)
    action = {"agent_0": [0.5]} if adapt is to_pettingzoo else [0.5, 0, 0]

    def noise(seed):
        draws = [env.reset(seed=seed), env.step(action), env.step(action), env.reset()]
        return [draw[0].get("agent_0", draw[0])["noise"].item() for draw in draws]

    first = noise(2**40)
    assert len({*first, *noise(0), *noise(None)}) == 12
    assert noise(2**40) == first
    assert len(compilations) <= 2


@pytest.mark.parametrize(
    ("script", "steps", "terminated"),
    [
        ("a a t", 2, True),
        ("a a a", 2, False),
        ("a t - a", 1, True),
        ("aa a- tt", 2, True),
        ("aa ta ta", 2, False),
        ("aa t- -t", 2, True),
    ],
)
def test_gymnasium_tells_termination_from_truncation(script, steps, terminated):
    env = to_gymnasium(Stage(script))
    env.reset()
    flags = [env.step(env.action_space.sample())[2:4] for _ in range(steps)]
    assert flags == [(False, False)] * (steps - 1) + [(terminated, not terminated)]
    with pytest.raises(gymnasium.error.ResetNeeded, match="episode is over"):
        env.step(env.action_space.sample())


def test_gymnasium_makes_one_controller_of_several_agents():
    env = to_gymnasium(CUT)
    assert env.action_space == spaces.Box(-1, 1, (3, 3))
    env.reset()
    obs, reward, _, _, info = env.step([[0.5, 1, 1], [7, -7, 1], [0.25, 0, -1]])
    assert obs["action"].tolist() == [[0.5, 0, 0], [1, -1, 0], [0.25, 0, -1]]
    assert (reward, info["rewards"].tolist(), info["clock"]) == (11, [1, 11, 21], 0.5)
    assert env.state().tolist() == [1, 1]


def test_gymnasiums_masks_fit_its_sampler_and_its_vector_env():
    env = to_gymnasium(BATTLE)
    _, info = env.reset()
    draws = np.array([env.action_space.sample(mask=info["action_mask"]) for _ in range(60)])
    assert [set(column) for column in draws.T] == [{1, 2}, {0, 2}, {0, 1}]
    vector = gymnasium.vector.SyncVectorEnv([lambda: env])
    vector.reset(seed=0)
    ends = [vector.step(vector.action_space.sample())[2].item() for _ in range(7)]
    assert ends == [False, False, True, False, False, False, True]


def test_pettingzoo_gives_each_agent_its_real_dimensions():
    env = to_pettingzoo(CUT)
    assert [env.action_space(name).shape for name in env.possible_agents] == [(1,), (2,), (3,)]
    env.reset()
    actions = {"agent_2": [0.25, 0, -9], "agent_0": [0.5], "agent_1": [1, -1]}
    obs, rewards, _, _, infos = env.step(actions)
    assert [x["action"].tolist() for x in obs.values()] == [[0.5, 0, 0], [1, -1, 0], [0.25, 0, -1]]
    assert rewards == {"agent_0": 1, "agent_1": 11, "agent_2": 21}
    assert infos["agent_1"] == {"clock": 0.5, "active": True}
    assert env.state().tolist() == [1, 1]
    _, _, terminations, truncations, _ = env.step(actions)
    assert (set(terminations.values()), set(truncations.values())) == ({False}, {True})
    with pytest.raises(ValueError, match="episode is over"):
        env.step({})


def test_a_dead_unit_stays_for_its_teams_reward_and_needs_no_action():
    env = to_pettingzoo(BATTLE)
    _, infos = env.reset()
    assert data_equivalence(infos["agent_1"]["action_mask"], np.array([1, 0, 1], np.int8))
    infos = env.step(dict.fromkeys(env.agents, 2))[4]
    assert [info["active"] for info in infos.values()] == [True, False, True]
    obs, rewards, terminations, _, _ = env.step({"agent_0": 1, "agent_2": np.int64(1)})
    assert [x["action"] for x in obs.values()] == [1, 0, 1]
    assert (rewards["agent_1"], terminations["agent_1"]) == (2, False)
    _, _, terminations, truncations, _ = env.step({"agent_0": 1})
    assert (list(terminations.values()), any(truncations.values())) == ([True] * 3, False)
    assert env.agents == []


def test_agents_enter_and_leave_and_a_reused_slot_gets_a_new_name():
    env = to_pettingzoo(TRAFFIC)
    for _ in range(2):
        steps = play(env)
        assert [(rewards, agents) for _, rewards, *_, agents in steps] == [
            ({"agent_0": 1, "agent_1": 11}, ["agent_0", "agent_1"]),
            ({"agent_0": 2, "agent_1": 12}, ["agent_1"]),
            # The empty step is skipped, or `agents` would announce the end.
            ({"agent_1": 13, "agent_0_1": 5, "agent_2": 25}, ["agent_0_1", "agent_2"]),
            ({"agent_0_1": 6, "agent_2": 26}, ["agent_2"]),
            ({"agent_2": 27}, []),
        ]
        ended = [[name for name, flag in step[2].items() if flag] for step in steps]
        assert ended == [[], ["agent_0"], ["agent_1"], ["agent_0_1"], []]
        assert env.possible_agents == ["agent_0", "agent_1", "agent_2", "agent_0_1"]


def test_pettingzoo_starts_when_the_first_agent_does():
    env = to_pettingzoo(Stage("-- -- -a aa"))
    obs, infos = env.reset()
    assert (env.agents, list(obs), infos["agent_1"]["clock"]) == (["agent_1"], ["agent_1"], 1)


def test_pettingzoos_turn_based_wrapper_plays_to_the_end():
    env, total = parallel_to_aec(to_pettingzoo(CUT)), 0
    env.reset(seed=0)
    for name in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        total += reward
        env.step(None if terminated or truncated else env.action_space(name).sample())
    assert total == 33 + 36


def test_any_pytree_becomes_a_space():
    env = to_pettingzoo(Nested())
    flags = spaces.Tuple([spaces.Box(0, 1, (), bool), spaces.Box(-np.inf, np.inf, ())])
    sight = spaces.Dict(flags=flags, image=spaces.Box(0, 255, (3, 4, 4), np.uint8))
    assert env.observation_space("agent_1") == spaces.Dict(sight=sight)
    assert env.state_space["own"].shape == (2, 1)


@pytest.mark.parametrize(
    ("env", "mistakes"),
    [
        (CUT, {"shape": [0, 0], "finite": [np.nan], "numbers": ["left"]}),
        (BATTLE, {"shape": [0], "from 0 to 2, not 3": 3, "not -1": -1, "integers": 0.5}),
    ],
)
def test_a_bad_action_is_refused_and_changes_nothing(env, mistakes):
    env = to_pettingzoo(env)
    with pytest.raises(gymnasium.error.ResetNeeded, match="no episode has begun"):
        env.step({})
    env.reset()
    good = {name: env.action_space(name).sample() for name in env.agents}
    for message, actions in [
        *((message, good | {"agent_0": action}) for message, action in mistakes.items()),
        ("no entry for 'agent_0'", {}),
        ("unknown agent 'agent1'; did you mean 'agent_1'", good | {"agent1": 0}),
        ("dict by agent, not list", [0, 0, 0]),
    ]:
        with pytest.raises(ValueError, match=message):
            env.step(actions)
    assert env.step(good)[4]["agent_0"]["clock"] == 0.5


def test_gymnasium_refuses_an_early_step_and_a_wrong_shape():
    env = to_gymnasium(CUT)
    with pytest.raises(gymnasium.error.ResetNeeded, match="no episode has begun"):
        env.step(env.action_space.sample())
    env.reset()
    with pytest.raises(ValueError, match=r"shape \(3, 3\), not \(3,\)"):
        env.step(np.zeros(3))
    with pytest.warns(UserWarning, match="render_mode"):
        assert env.render() is None


@pytest.mark.parametrize("adapt", [to_gymnasium, to_pettingzoo])
def test_bad_arguments_are_refused(adapt):
    with pytest.raises(ValueError, match=r"envs\.make"):
        adapt("mujoco-ant")
    with pytest.raises(ValueError, match="'rgb_array' or None, not 'human'"):
        adapt(CUT, render_mode="human")
    with pytest.raises(ValueError, match="Stage has no picture"):
        adapt(CUT, render_mode="rgb_array")


def test_a_missing_pettingzoo_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    with pytest.raises(ValueError, match=r"maqac\[pettingzoo\]"):
        to_pettingzoo(CUT)

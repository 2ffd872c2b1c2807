import copy
import os
import pkgutil

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import supersuit
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4

import maqac
from maqac import envs, rollout
from maqac_envs.hosted import workers
from tests.hosted.outside import Aim, Relay, aim

KEY = jax.random.key(0)


def at_random(env):
    return lambda key, obs: envs.random_action(key, env.spec, obs)


def collected(env, steps, num_envs=2):
    """Rows [E, T], and the seed of the episode that each belongs to."""
    collector, policy = rollout.Collector(env, num_envs=num_envs), at_random(env)

    def step(state, key):
        after, row = collector.step(key, state, policy)
        return after, (row, state.env_state[:, 0])

    run = jax.jit(lambda: jax.lax.scan(step, collector.init(KEY), jax.random.split(KEY, steps))[1])
    try:
        return jax.tree.map(lambda x: np.swapaxes(x, 0, 1), jax.device_get(run()))
    finally:
        env.close()


def native(space, action):
    """The documented meaning of a learner's action."""
    if isinstance(space, spaces.Box):
        share = (action[: space.shape[0]].astype(float) + 1) / 2
        return (space.low + share * (space.high - space.low)).astype(space.dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return np.array(np.unravel_index(action, space.nvec))
    return int(action)


def require_seen(found, space, observed):
    expected = spaces.flatten(space, observed)
    np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-4)
    assert not found[len(expected) :].any()


def lanes(rows, seeds):
    for lane, own in enumerate(seeds):
        yield [
            (jax.tree.map(lambda x, at=(lane, t): x[at], rows), int(s)) for t, s in enumerate(own)
        ]


@pytest.mark.parametrize(
    ("id", "options"),
    [
        ("CartPole-v1", {}),
        ("Pendulum-v1", {"max_episode_steps": 7}),
        ("FrozenLake-v1", {}),
        ("Blackjack-v1", {}),
        ("lbforaging:Foraging-5x5-2p-1f-v3", {"max_episode_steps": 9}),
        ("rware:rware-tiny-2ag-v2", {"max_steps": 9}),
    ],
)
def test_rows_are_what_a_plain_loop_over_a_gymnasium_env_gives(id, options):
    rows, seeds = collected(envs.make(f"gymnasium:{id}", workers=0, **options), 40)
    assert rows.timestep.last.any()
    assert len(np.unique(seeds)) == (rows.timestep.step == 0).sum()
    for lane in lanes(rows, seeds):
        env, action = gymnasium.make(id, disable_env_checker=True, **options), None
        is_team = isinstance(env.action_space, spaces.Tuple)
        for row, seed in lane:
            if action is None:
                observed, reward, ended, cut = env.reset(seed=seed)[0], 0, False, False
            else:
                observed, reward, ended, cut, _ = env.step(action if is_team else action[0])
            each = env.observation_space, observed
            each = zip(*each, strict=True) if is_team else [each]
            for found, (space, value) in zip(row.timestep.obs.agent_state, each, strict=True):
                require_seen(found, space, value)
            np.testing.assert_allclose(row.timestep.reward, reward, atol=1e-4)
            assert (row.timestep.terminated == ended).all()
            assert row.timestep.last == (ended or cut)
            each = env.action_space if is_team else [env.action_space]
            action = None if ended or cut else tuple(map(native, each, row.action))


def under_supersuit():
    env = simple_speaker_listener_v4.parallel_env(max_cycles=6)
    return supersuit.frame_stack_v1(supersuit.pad_observations_v0(env), 3)


def by_name(name, **options):
    return lambda: pkgutil.resolve_name(name).parallel_env(**options)


@pytest.mark.parametrize(
    "factory",
    [
        by_name("mpe2.simple_spread_v4", max_cycles=6),
        by_name("mpe2.simple_speaker_listener_v4", max_cycles=6, continuous_actions=True),
        by_name("pettingzoo.sisl.multiwalker_v10", max_cycles=6),
        by_name("pettingzoo.sisl.pursuit_v6", max_cycles=6, n_pursuers=2, n_evaders=2),
        by_name("gymnasium_robotics:mamujoco_v1", scenario="Hopper", agent_conf="3x1"),
        under_supersuit,
    ],
    ids=["spread", "speaker", "multiwalker", "pursuit", "mamujoco", "supersuit"],
)
def test_rows_are_what_a_plain_loop_over_a_pettingzoo_env_gives(factory):
    rows, seeds = collected(envs.from_pettingzoo(factory, workers=0), 40, num_envs=1)
    assert rows.timestep.last.any()
    (lane,), env, actions = lanes(rows, seeds), factory(), None
    for row, seed in lane:
        if actions is None:
            observed, rewards, ended = env.reset(seed=seed)[0], {}, {}
        else:
            observed, rewards, ended, _, _ = env.step(actions)
        timestep, names = row.timestep, env.possible_agents
        for name, found in zip(names, timestep.obs.agent_state, strict=True):
            require_seen(found, env.observation_space(name), observed[name])
        np.testing.assert_allclose(timestep.reward, [rewards.get(x, 0) for x in names], atol=1e-4)
        assert timestep.terminated.tolist() == [ended.get(x, False) for x in names]
        assert timestep.last == (not env.agents)
        pairs = zip(names, row.action, strict=True)
        actions = {x: native(env.action_space(x), a) for x, a in pairs} if env.agents else None


@pytest.mark.parametrize("has_state", [True, False])
def test_masks_unequal_agents_and_one_that_leaves(has_state):
    env = envs.from_pettingzoo(lambda: Relay(has_state), workers=0)
    assert env.spec == envs.EnvSpec(num_agents=2, action_size=6, discrete=True, shared_reward=False)
    envs.check(env)
    (row, _), *later = next(lanes(*collected(env, 6)))
    obs, cue = row.timestep.obs, int(row.timestep.obs.agent_state[1, 0])
    assert obs.agent_state.tolist() == [np.eye(7)[cue].tolist(), [cue, 9, 1, 0, 0, 0, 0]]
    assert obs.action_mask.tolist() == [[x < 3 and x != cue for x in range(6)], [0, 1, 1, 0, 1, 1]]
    assert obs.global_state.tolist() == [
        [0, cue] if has_state else obs.agent_state.ravel().tolist()
    ]
    steps = [row.timestep for row, _ in later]
    assert [x.obs.active.tolist() for x in steps] == [[1, 1], [0, 1], [0, 1], [0, 1], [1, 1]]
    assert [x.terminated.tolist() for x in steps] == [[0, 0], [1, 0], [1, 0], [1, 0], [0, 0]]
    assert [bool(x.last) for x in steps] == [False, False, False, True, False]
    assert steps[0].reward.tolist() == [row.action[0] + 1, sum(divmod(row.action[1], 3))]


def test_a_team_shares_its_mean_reward_and_ends_together():
    own, _ = collected(envs.from_pettingzoo(Relay, workers=0), 6)
    team = envs.from_pettingzoo(Relay, workers=0, team_reward=True)
    envs.check(team)
    shared = collected(team, 6)[0].timestep
    earners = np.where(own.timestep.step > 2, 1, 2)
    np.testing.assert_array_equal(shared.reward[..., 0], own.timestep.reward.sum(-1) / earners)
    assert team.spec.shared_reward
    assert not shared.terminated.any()


def test_the_time_limit_of_mamujoco_is_found():
    name = "pettingzoo:gymnasium_robotics:mamujoco_v1"
    assert envs.make(name, scenario="Reacher", agent_conf="2x1").spec.max_steps == 50


def test_multiwalker_is_played_to_a_fall_though_it_then_has_no_state():
    env = envs.make("pettingzoo:sisl/multiwalker-v10", workers=0)
    timestep = collected(env, 150, num_envs=1)[0].timestep
    assert timestep.terminated.any()
    assert timestep.obs.global_state.any(axis=-1).all()


def test_an_end_without_observations_is_still_a_truncation():
    class Terse(Relay):
        def __init__(self):
            super().__init__()
            self.state = {"a method": False}

        def step(self, actions):
            seen, *rest = super().step(actions)
            return seen if self.agents else {}, *rest

    timestep = collected(envs.from_pettingzoo(Terse, workers=0), 6)[0].timestep
    assert timestep.obs.active[0, 4].tolist() == [False, True]
    np.testing.assert_array_equal(*timestep.obs.agent_state[0, 3:5, 1])


@pytest.mark.slow
def test_workers_are_not_chosen_if_they_would_play_another_env(monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_FOR_A_WORKER", 1e-12)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(Aim, "step", lambda self, _: (self.target, 7, False, True, {}))
    with pytest.warns(UserWarning, match="a worker plays it differently"):
        rows, _ = collected(envs.from_gymnasium(Aim), 2)
    assert (rows.timestep.reward[:, 1] == 7).all()


@pytest.mark.slow
def test_workers_change_no_result_and_are_gone_afterwards():
    before = psutil.Process().children()
    here, there = (collected(aim(workers=n), 12, num_envs=3) for n in (0, 2))
    jax.tree.map(np.testing.assert_array_equal, here, there)
    assert psutil.Process().children() == before


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_an_evaluation_plays_every_episode_once_to_its_end(transform):
    log = []

    class Logged(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            log.append(mine := [])
            self.rewards = mine
            return super().reset(seed=seed)

        def step(self, action):
            outcome = super().step(action)
            self.rewards.append(outcome[1])
            return outcome

    env = envs.from_gymnasium(lambda: Logged(gymnasium.make("CartPole-v1")), workers=0)
    found = transform(lambda key: rollout.evaluate(key, env, at_random(env), episodes=40))(KEY)
    assert found.returns.tolist() == [sum(rewards) for rewards in log]
    assert found.lengths.tolist() == [len(rewards) for rewards in log]
    assert len(set(found.lengths.tolist())) > 5


def test_a_time_limit_truncates_whichever_way_it_is_given():
    for env in (envs.from_gymnasium(Aim, time_limit=3), envs.TimeLimit(aim(), 3)):
        timestep = rollout.collect(KEY, env, at_random(env), steps=6).timestep
        assert timestep.step.tolist() == [[0, 1, 2, 3, 0, 1]]
        assert timestep.last.tolist() == [[0, 0, 0, 1, 0, 0]]
        assert not timestep.terminated.any()
        assert rollout.evaluate(KEY, env, at_random(env), episodes=2).lengths.tolist() == [3, 3]


def test_an_old_state_ends_its_episodes_and_does_not_mix_them_with_others():
    env = aim()
    collector, policy = rollout.Collector(env, num_envs=2), at_random(env)
    old, _ = collector.step(KEY, collector.init(KEY), policy)
    collector.step(KEY, old, policy)
    state, row = collector.step(KEY, old, policy)
    assert row.timestep.last.all()
    assert row.timestep.truncated.all()
    assert not state.timestep.step.any()

    first, _ = env.reset(KEY)
    env.step(KEY, first, jnp.zeros((1, 1)))
    with pytest.raises(ValueError, match="cannot go back"):
        env.step(KEY, first, jnp.zeros((1, 1)))


def test_vmap_and_wrappers_in_jax_are_refused(trivial):
    env, keys = aim(), jax.random.split(KEY, 2)
    for function in (
        env.reset,
        maqac.make_trainer(env, trivial).init,
        lambda key: rollout.evaluate(key, env, at_random(env)),
    ):
        with pytest.raises(ValueError, match="vmap cannot map over an env that runs on the host"):
            jax.vmap(function)(keys)
    with pytest.raises(ValueError, match="ActionRepeat cannot wrap"):
        maqac.make_trainer(envs.ActionRepeat(env, 2), trivial)


def test_a_copy_has_envs_of_its_own():
    env = envs.make("gymnasium:Pendulum-v1")
    state, first = env.reset(KEY)
    np.testing.assert_array_equal(
        copy.deepcopy(env).reset(KEY)[1].obs.agent_state, first.obs.agent_state
    )
    assert env.step(KEY, state, jnp.zeros((1, 1)))[1].step == 1


def test_the_check_finds_an_env_that_ignores_its_seed():
    class Deaf(Aim):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=int.from_bytes(os.urandom(3)))

    with pytest.raises(ValueError, match="let the seed that reset is given decide"):
        envs.check(envs.from_gymnasium(Deaf))


def test_a_long_episode_without_a_declared_limit_is_scored_whole(optimized):
    class Marathon(Aim):
        def step(self, action):
            self.age += 1
            return self.target, 1.0, self.age == 10_050, False, {}

    env = envs.from_gymnasium(Marathon, workers=0)
    found = rollout.evaluate(KEY, env, lambda key, obs: jnp.zeros((1, 1)), episodes=1)
    assert (found.returns.tolist(), found.lengths.tolist()) == ([10_050], [10_050])


def test_an_episode_that_never_ends_is_scored_on_its_first_steps(monkeypatch):
    monkeypatch.setattr("maqac_rollout.stepping._LONGEST", 3)
    with pytest.warns(UserWarning, match="had not ended after 3 steps"):
        found = rollout.evaluate(KEY, aim(), lambda key, obs: jnp.zeros((1, 1)), episodes=1)
    assert found.lengths.tolist() == [3]

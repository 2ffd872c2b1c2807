"""A team's views while acting, from replay and from a connector all equal a plain loop."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac import rollout
from maqac.envs import Env, EnvSpec, Observation, TimeStep, random_action
from maqac.rollout import View
from maqac_rollout.history import History
from tests.probes import lane
from tests.rollout.test_connector import assert_same, stack

KEY = jax.random.key(0)
ENVS, CHOICES, STEPS, REACH = 3, 4, 40, 4
SHIFTS = {
    "now": ("obs", [0]),
    "stack": ("obs", [-3, 0, -1]),
    "moves": ("actions", [-4, -2, -1]),
    "pay": ("rewards", [-2, -1]),
    "secret": ("obs", [-2]),
}
VIEWS = {
    name: View(column, shift=shift, used_for_compute_actions=name != "secret")
    for name, (column, shift) in SHIFTS.items()
}


@dataclasses.dataclass(frozen=True)
class Crowd(Env):
    """All is random: observations, who leaves, who takes the slot, endings and divergence."""

    agents: int = 3
    discrete: bool = True
    shared: bool = True

    @property
    def spec(self):
        return EnvSpec(
            num_agents=self.agents,
            action_size=CHOICES,
            discrete=self.discrete,
            max_steps=40,
            shared_reward=False,
        )

    def reset(self, key):
        active = jax.random.bernoulli(key, 0.7, (self.agents,))
        obs = self.observe(key, active)
        return (jnp.int32(0), active), TimeStep.first(obs, metrics={"diverged": jnp.float32(0)})

    def step(self, key, state, action):
        step, before = state[0] + 1, state[1]
        draws = jax.random.uniform(jax.random.fold_in(key, 1), (3, self.agents))
        active = draws[0] < jnp.where(before, 0.85, 0.6)
        diverged = (draws[2, 0] > 0.97).astype(jnp.float32)
        last = (draws[2, 0] < 0.06) | (step >= 40)
        obs, metrics = self.observe(key, active), {"diverged": diverged}
        return (step, active), TimeStep(obs, draws[1], before & ~active, last, step, metrics)

    def observe(self, key, active):
        noise = jax.random.uniform(jax.random.fold_in(key, 2), (self.agents, 10))
        image = (255 * noise[:, 4:]).astype(jnp.uint8).reshape(-1, 1, 2, 3)
        own = {"image": image, "tag": jnp.where(active, noise[:, 0], jnp.nan)}
        world = noise[: 1 if self.shared else None, 1:4]
        return Observation(own, world, jnp.ones((self.agents, CHOICES), bool), active)


@dataclasses.dataclass(frozen=True)
class Drifter:
    """A policy with views, which acts at random."""

    spec: EnvSpec
    views = VIEWS

    def __call__(self, key, history):
        return random_action(key, self.spec, history.observation())


@functools.partial(jax.jit, static_argnums=(0, 1))
def play(env, capacity, key, written):
    """The rows [E, T], what was seen at each, and samples after the first `written` of them."""
    collector = rollout.Collector(env, num_envs=ENVS, ramp=10)
    keys = jax.random.split(key, STEPS + 2)

    def step(state, key):
        seen = jax.vmap(History.observation)(state.history)
        state, row = collector.step(key, state, Drifter(env.spec))
        return state, (row, seen)

    _, (rows, seen) = jax.lax.scan(
        step, collector.init(keys[0], stagger=True, views=VIEWS), keys[2:]
    )
    replay = rollout.Replay.empty(lane(rows, 0), size=ENVS * capacity)
    replay = jax.lax.fori_loop(0, written, lambda t, replay: replay.add(lane(rows, t)), replay)
    batch = replay.sample(keys[1], batch_size=600, gamma=1.0, n_step=2, views=VIEWS)
    return *jax.tree.map(lambda x: x.swapaxes(0, 1), (rows, seen)), batch


def plain_loop(env, rows):
    """Each row's views [T, ...] for one env, from lists that grow and are thrown away."""
    timesteps, everyone = rows.timestep, range(env.agents)
    actions = np.eye(CHOICES)[rows.action] if env.discrete else rows.action
    columns = {"actions": actions, "rewards": timesteps.reward[1:]}

    def window(column, agent, times, shifts, repeat):
        entries = []
        for shift in shifts:
            if repeat or -shift < len(times):
                entries.append(lane(column, (times[max(len(times) - 1 + shift, 0)], agent)))
            else:
                entries.append(np.zeros_like(column[0, 0]))
        return stack(entries) if len(shifts) > 1 else entries[0]

    episode, stays = [], [[] for _ in everyone]
    for t in range(STEPS):
        if t and timesteps.last[t - 1]:
            episode, stays = [], [[] for _ in everyone]
        episode = [*episode, t]
        stays = [[*stays[a], t] if timesteps.obs.active[t - 1, a] else [t] for a in everyone]
        own, world = {}, {}
        for name, (column, shifts) in SHIFTS.items():
            source = columns.get(column, timesteps.obs.agent_state)
            own[name] = stack(
                [window(source, a, stays[a], shifts, column == "obs") for a in everyone]
            )
            if column == "obs":
                owners = [episode] if env.shared else stays
                source = timesteps.obs.global_state
                world[name] = stack([window(source, *x, shifts, True) for x in enumerate(owners)])
            else:
                world[name] = own[name][None] if env.shared else own[name]
        del own["secret"]
        yield lane(timesteps.obs, t).replace(agent_state=own, global_state=world)


@pytest.mark.parametrize(
    ("env", "capacity"),
    [
        (Crowd(), 11),
        (Crowd(discrete=False, shared=False), REACH + 2),
        (Crowd(agents=1, shared=False), 9),
    ],
)
@settings(max_examples=20)
@given(seed=st.integers(0, 2**31), written=st.integers(2, STEPS))
def test_views_while_acting_equal_views_from_replay(env, capacity, seed, written):
    rows, seen, batch = jax.device_get(play(env, capacity, jax.random.key(seed), written))
    assert_same(seen, stack([stack(list(plain_loop(env, lane(rows, e)))) for e in range(ENVS)]))

    timesteps, oldest = rows.timestep, max(written - capacity, 0)
    origins = {timesteps.obs.global_state[at].tobytes(): at for at in np.ndindex(ENVS, STEPS)}

    def origin(obs):
        return tuple(np.transpose([origins[x.tobytes()] for x in obs.global_state["now"]]))

    # Not even a sample that no loss counts has a wrong history.
    (envs, times), after = origin(batch.obs), origin(batch.next_obs)
    assert_same(batch.obs.replace(active=None), lane(seen, (envs, times)).replace(active=None))
    assert_same(batch.next_obs, lane(seen, after))
    used = batch.obs.active.any(axis=1)
    assert (after[0] == envs).all()
    assert np.isin((after[1] - times)[used], [1, 2]).all()
    assert set(zip(envs[used], times[used], strict=True)) == {
        (e, t)
        for e in range(ENVS)
        for t in range(oldest, written - 1)
        if not timesteps.last[e, t]
        and timesteps.obs.active[e, t].any()
        and (t - REACH >= oldest or t - timesteps.step[e, t] >= oldest)
    }


def test_the_crowd_meets_every_kind_of_break():
    timesteps = jax.device_get(play(Crowd(), 11, jax.random.key(3), STEPS))[0].timestep
    active, step = timesteps.obs.active, timesteps.step
    refilled = active[:, :-2] & ~active[:, 1:-1] & active[:, 2:] & (step[:, 2:, None] > 1)
    assert refilled.any()
    assert timesteps.metrics["diverged"].any()
    assert step[timesteps.last].min() < REACH < step.max()


def test_a_connector_gives_one_occupant_of_a_slot_the_same_views():
    rows, seen, _ = jax.device_get(play(Crowd(discrete=False, shared=False), REACH + 2, KEY, 2))
    timesteps = rows.timestep
    stays = [
        (e, t, a)
        for e, t, a in np.argwhere(timesteps.obs.active[:, :-6])
        if not timesteps.obs.active[e, t - 1, a]
        and timesteps.obs.active[e, t : t + 6, a].all()
        and not timesteps.last[e, t : t + 6].any()
    ]
    e, t, a = stays[-1]
    episode = {
        "obs": lane(timesteps.obs.agent_state, np.s_[e, t : t + 7, a]),
        "actions": rows.action[e, t : t + 6, a],
        "rewards": timesteps.reward[e, t + 1 : t + 7, a],
    }
    initial = jax.tree.map(lambda x: np.zeros_like(x[0]), episode)
    batch = jax.jit(rollout.ViewConnector(VIEWS, initial=initial).for_training)(episode)
    del batch["secret"]
    assert_same(batch, lane(seen.agent_state, np.s_[e, t : t + 6, a]))


def test_an_image_keeps_its_dtype_and_its_last_three_axes():
    _, seen, batch = play(Crowd(), 11, KEY, STEPS)
    for obs in (lane(seen, 0), batch.obs):
        image = obs.agent_state["stack"]["image"]
        assert (image.dtype, image.shape[1:]) == (np.uint8, (3, 3, 1, 2, 3))


def test_a_replay_shorter_than_the_views_is_refused():
    rows = play(Crowd(), 11, KEY, STEPS)[0]
    replay = rollout.Replay.empty(lane(rows, np.s_[:, 0]), size=ENVS * 5)
    with pytest.raises(ValueError, match="4 steps back need a replay of at least 18 rows"):
        replay.sample(KEY, batch_size=1, gamma=1.0, views=VIEWS)

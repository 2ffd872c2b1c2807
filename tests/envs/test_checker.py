import dataclasses
import itertools

import jax
import jax.numpy as jnp
import pytest

from maqac import envs
from maqac_envs.registry import TASKS
from tests.probes import Probe, Uneven


class Altered(envs.Wrapper):
    def __init__(self, change, *, at_reset=True):
        super().__init__(Probe())
        self.change, self.at_reset = change, at_reset

    def on_reset(self, state, timestep):
        return state, self.change(timestep) if self.at_reset else timestep

    def step(self, key, state, action):
        state, timestep = self.env.step(key, state, action)
        return state, self.change(timestep)


def with_obs(**changes):
    return Altered(lambda t: t.replace(obs=t.obs.replace(**changes)))


def after_step(change):
    return Altered(lambda t: t.replace(**change(t)), at_reset=False)


QUICK = ("mujoco-reacher", "mamujoco-pusher-3p", "mamujoco-halfcheetah-2x3")
MUJOCO = [id for id in TASKS if "mujoco" in id]


@pytest.mark.parametrize(
    "id", [pytest.param(id, marks=[] if id in QUICK else pytest.mark.slow) for id in MUJOCO]
)
def test_every_mujoco_task_passes(id):
    assert envs.check(envs.make(id, engine="c")) is None


@pytest.mark.parametrize("env", [Uneven(terminates=True), Probe(agents=1), Probe(actions=3)])
def test_sound_envs_pass(env):
    assert envs.check(env) is None


COUNTER = itertools.count()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Probe, "expected an instance"),
        (Altered(lambda t: t.obs), r"must return \(state, TimeStep\)"),
        (Altered(lambda t: t.replace(reward=t.reward[0])), r"reward must be float32\[2\]"),
        (Altered(lambda t: t.replace(metrics={"m": t.reward})), "metric 'm' must be a scalar"),
        (Altered(lambda t: t.replace(reward=t.reward + 1)), "reset must give zero reward"),
        (with_obs(agent_state=jnp.zeros(3)), "agent_state needs one leading axis of size 2"),
        (with_obs(global_state=jnp.zeros(7)), "global_state needs one leading axis of size 1 or 2"),
        (with_obs(agent_state=jnp.full((2, 1), jnp.nan)), "agent_state is not finite"),
        (with_obs(action_mask=jnp.ones((2, 1))), r"action_mask must be bool\[2, 1\]"),
        (with_obs(action_mask=jnp.zeros((2, 1), bool)), "nothing in its action_mask"),
        (after_step(lambda t: {"metrics": {"m": t.step}}), "'m'.* is missing after reset"),
        (after_step(lambda t: {"step": t.step % 3}), "never resets itself"),
        (after_step(lambda t: {"last": t.step > 99}), "last is not set after spec.max_steps"),
        (after_step(lambda t: {"terminated": t.terminated | t.last}), "must not be active"),
        (
            after_step(lambda t: {"obs": t.obs.replace(active=t.obs.active & (t.step != 2))}),
            "keep a waiting agent active",
        ),
        (after_step(lambda t: {"reward": jnp.arange(2.0)}), "agents differ in reward"),
        (
            after_step(lambda t: {"reward": t.reward + next(COUNTER)}),
            "keep all memory in the state",
        ),
        (after_step(lambda t: {"last": jnp.array(bool(t.last))}), "step cannot be jitted"),
    ],
)
def test_each_breach_is_named(env, message):
    with pytest.raises(ValueError, match=message):
        envs.check(env)


def test_random_actions_are_legal_and_cover_the_choices():
    env = Probe(actions=4)
    mask = jnp.array([[True, False, True, False], [False, True, False, False]])
    obs = env.reset(jax.random.key(0))[1].obs.replace(action_mask=mask)

    def draw(spec):
        keys = jax.random.split(jax.random.key(0), 200)
        return jax.vmap(lambda key: envs.random_action(key, spec, obs))(keys)

    choices = draw(dataclasses.replace(env.spec, discrete=True))
    assert [set(column.tolist()) for column in choices.T] == [{0, 2}, {1}]
    reals = draw(env.spec)
    assert (reals[:, ~mask] == 0).all()
    assert -1 <= reals.min() < -0.9 < 0.9 < reals.max() <= 1

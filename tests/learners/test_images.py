"""Learning from pixels, on a synthetic env."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from maqac import rollout
from maqac.networks import ContinuousMAQAC
from tests.probes import Matching, small, small_trainer

KEY = jax.random.key(0)
SIDE = 16


@dataclasses.dataclass(frozen=True)
class Spot(Matching):
    """An agent's cue is only in its picture: it sets the column of a green bar."""

    blind_critic: bool = False  # the global state is made of the pictures too
    discrete: bool = False

    @property
    def spec(self):
        return dataclasses.replace(super().spec, discrete=self.discrete)

    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        column = (state["cue"][:, None] + 0.5) * (SIDE - 1)
        bar = 255 * jnp.clip(2 - jnp.abs(jnp.arange(SIDE) - column), 0, 1)
        rgb = jnp.zeros((self.agents, 3, SIDE, SIDE)).at[:, 1].set(bar[:, None]).astype(jnp.uint8)
        obs = timestep.obs.replace(agent_state={"state": jnp.ones((self.agents, 1)), "rgb": rgb})
        if self.blind_critic:
            obs = obs.replace(global_state=rgb[None])
        return timestep.replace(obs=obs)


def names(tree):
    paths = (
        jax.tree_util.keystr(p, simple=True, separator="/")
        for p, _ in jax.tree.leaves_with_path(tree)
    )
    return {path.split("/Conv_")[0] for path in paths if "/Conv_" in path}


@pytest.mark.parametrize("blind_critic", [False, True])
@pytest.mark.slow
def test_masac_learns_from_pictures_and_replay_keeps_them_as_bytes(blind_critic, optimized):
    env = Spot(blind_critic=blind_critic)
    algorithm = small(gamma=0.0, encoder_width=8, temperature_lr=0.02)
    trainer = small_trainer(env, algorithm, batch_size=32, n_step=1)
    state, _ = trainer.run(trainer.init(KEY), 300)
    assert state.replay.rows.timestep.obs.agent_state["rgb"].dtype == np.uint8
    assert names(state.learner.params["params"]) == {"actor/encoder"} | (
        {"critic/global_state_encoder"} if blind_critic else set()
    )
    returns = rollout.evaluate(KEY, env, trainer.policy(state), episodes=64).returns
    blind = -env.length * env.agents / 12  # the best without looking: a cue's variance per step
    assert returns.mean() > 0.1 * blind


@pytest.mark.parametrize(
    ("name", "discrete"), [("masac", True), ("hasac", False), ("matd3", False), ("maddpg", False)]
)
@pytest.mark.slow
def test_every_learner_takes_pictures(name, discrete):
    env = Spot(discrete=discrete, actions=2)
    trainer = small_trainer(env, small(name, critic_sees_agent_state=True))
    state, _ = jax.eval_shape(lambda: trainer.run(trainer.init(KEY), 1))
    assert names(state.learner.params["params"]) == {"actor/encoder", "critic/agent_state_encoder"}


@pytest.mark.parametrize("share_actor", [True, False])
def test_an_agent_reads_its_own_picture_alone(share_actor):
    size = 2 * 3 * SIDE * SIDE
    model = ContinuousMAQAC(size, 1, 1, "regression", encoder_width=4, share_actor=share_actor)
    frames = np.random.default_rng(0).integers(0, 256, (2, 2, 2, 3, SIDE, SIDE), np.uint8)
    frames[1, 0] = frames[0, 0]  # [batch, agent, history, ...]
    data = {"agent_state": frames, "active": np.ones((2, 2), bool)}
    act = jax.jit(lambda: model.apply(model.init(KEY, data), data, "compute_actor")["action"])
    first, second = np.asarray(act())[..., 0]
    assert first[0] == second[0]
    assert first[1] != second[1]


def test_weights_and_modules_made_for_flat_pictures_still_get_them_standardised():
    def start(**settings):
        trainer = small_trainer(Spot(), maqac.MASAC(**settings))
        return jax.eval_shape(trainer.init, KEY)

    flat = start(encoder_width=0)
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), flat.learner.params)
    for state in (flat, start(initial_params=params), start(model=flat.learner.team.model)):
        assert not names(state.learner.params)
        assert state.normalizer.agent_state[0].mean.shape == (2, 3, SIDE, SIDE)
    assert start().normalizer.agent_state[0] is None

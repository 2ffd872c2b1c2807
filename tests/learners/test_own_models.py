"""`model=` and `initial_params=`."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from maqac.cli import main
from maqac.networks import ContinuousMAQAC, DiscreteMAQAC, from_di_engine
from tests.di_engine import Recording
from tests.learners.batches import KEY
from tests.probes import CHEETAH, SMALL, Matching, Recall, small_trainer


class Seen(NamedTuple):
    cue: jax.Array


class Nested(Matching):
    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        cue = timestep.obs.agent_state
        nested = {"seen": Seen(cue), "signs": (cue[:, :, None] > 0,)}
        return timestep.replace(obs=timestep.obs.replace(agent_state=nested))


class Linear(nn.Module):
    """Reads its observation by name, and has one value for the team."""

    def setup(self):
        self.actor = nn.Dense(1)
        self.critic = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(1)])

    def __call__(self, data, mode=None):
        obs, outputs = data["obs"], {}
        if mode != "compute_critic":
            outputs["action"] = jnp.tanh(self.actor(obs["agent_state"]["seen"].cue))
        if mode != "compute_actor":
            inputs = jnp.hstack([obs["global_state"][:, 0], data["action"][..., 0]])
            outputs["q_value"] = self.critic(inputs)
        return outputs


def test_a_module_of_your_own_learns_and_loads():
    algorithm = maqac.MADDPG(model=Linear(), gamma=0.0)
    result = maqac.train(Nested(), algorithm, steps=12_000, progress=False, **SMALL)
    assert result.eval_return > -0.1  # doing nothing earns -0.83
    with pytest.raises(ValueError, match="algorithm="):
        maqac.load(result.run_dir)
    obs = Nested().reset(KEY)[1].obs
    found = maqac.load(result.run_dir, algorithm=algorithm, env=Nested())(KEY, obs)
    np.testing.assert_array_equal(found, result.policy(KEY, obs))


@pytest.mark.slow
def test_given_weights_start_a_run_that_the_command_line_can_play(cheetah, capsys):
    model = ContinuousMAQAC((12,), 17, 3, "regression", True, actor_head_layer_num=0)
    obs = cheetah.reset(KEY)[1].obs
    params = model.init(jax.random.key(5), obs)
    given = {"model": model, "initial_params": params, "value_per": "agent", "actor_lr": 0.0}
    options = {"eval_episodes": 1, "normalize_observations": False, "out": "run", **SMALL}
    maqac.train(CHEETAH, "matd3", steps=100, **given, **options)
    assert maqac.load("run").algorithm.model == model
    expected = model.apply(params, obs, mode="compute_actor")["action"]
    np.testing.assert_allclose(maqac.load("run")(KEY, obs), expected, atol=1e-6)
    assert main(["eval", "run", "--episodes", "1"]) == 0
    assert "Return:" in capsys.readouterr().out


def foreign_weights():
    recording = Recording("networks", "regression_single_l1")
    return from_di_engine(recording.model, recording.under("params"))


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (lambda: maqac.MASAC(model=Linear()), "needs a reparameterization actor"),
        (lambda: maqac.MASAC(model=DiscreteMAQAC(2, 2, 1)), "actions are continuous"),
        (lambda: maqac.MADDPG(model=Linear), "must be a Flax Linen module"),
        (lambda: maqac.MADDPG(model=Linear(), actor_width=8), "actor_width has no effect"),
        (lambda: maqac.MADDPG(model=Linear(), value_per="agent"), r"must have shape \(1, 2\)"),
        (lambda: maqac.MADDPG(model=ContinuousMAQAC(3, 2, 1, "regression")), "built for 3"),
        (lambda: maqac.MADDPG(initial_params=foreign_weights()), "params/actor/hidden_0/bias"),
    ],
)
def test_a_model_that_does_not_fit_is_named_before_anything_is_written(
    algorithm, message, tmp_path
):
    with pytest.raises(ValueError, match=message):
        maqac.train(Nested(), algorithm(), steps=100)
    assert not list(tmp_path.iterdir())


class Remembers(nn.Module):
    """Its utilities come from a GRU of its own."""

    class Actor(nn.Module):
        def setup(self):
            self.cell, self.head = nn.GRUCell(8), nn.Dense(2)

    def setup(self):
        self.actor = self.Actor()

    def remember_actor(self, memory, obs):
        return self.actor.cell(memory, obs["agent_state"])[0]

    def __call__(self, data, mode=None):
        return {"logit": self.actor.head(data["actor_memory"])}


def test_a_module_with_its_own_gru_recalls_what_it_no_longer_sees(optimized):
    runs = {"memory": "gru", "memory_width": 8, "sequence_length": 4, "burn_in": 4}
    learner = maqac.VDN(model=Remembers(), actor_lr=0.01, epsilon_updates=300.0, **runs)
    trainer = small_trainer(env := Recall(length=4), learner)
    policy = trainer.policy(trainer.run(trainer.init(KEY), 400)[0])
    assert maqac.rollout.evaluate(KEY, env, policy, episodes=64).returns.mean() > 0.95


def test_a_module_that_cannot_remember_is_told_how():
    with pytest.raises(ValueError, match=r"Linear needs a method remember_actor\(memory, obs\)"):
        small_trainer(Nested(), maqac.MADDPG(model=Linear(), memory="gru")).start(KEY)

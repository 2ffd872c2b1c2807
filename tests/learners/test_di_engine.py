"""With DI-engine's settings, one `update` equals the first update of its policies."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import maqac
from maqac.envs import EnvSpec, Observation
from maqac.learners import losses
from maqac.networks import from_di_engine, kernels
from maqac.rollout import Batch
from tests.di_engine import TOLERANCE, Recording, names
from tests.probes import lane

KEY = jax.random.key(0)


def learner(recording):
    meta = recording.meta
    options = {
        "model": recording.model,
        "initial_params": from_di_engine(recording.model, recording.under("params")),
        "value_per": "agent",
        "gamma": meta["gamma"],
        "tau": meta["tau"],
        "actor_lr": meta["lr_actor"],
        "critic_lr": meta["lr_critic"],
        "actor_delay": meta.get("actor_update_freq", 1),
    }
    if meta["algo"] == "ddpg":
        return maqac.MADDPG(**options)
    if meta["algo"] == "td3":
        noise = {"target_noise": meta["noise_sigma"], "target_noise_clip": meta["noise_clip"]}
        return maqac.MATD3(**options, **noise)
    return maqac.MASAC(
        **options,
        initial_temperature=meta["alpha"],
        temperature_lr=meta.get("lr_alpha", 0.0),
        target_entropy_per_dim=meta.get("target_entropy", 0) / meta["model"]["action_shape"],
    )


def batch_of(recording):
    size, agents, _ = recording["batch/obs/agent_state"].shape

    def observation(name):
        arrays = recording.under(f"batch/{name}")
        every = np.ones((size, agents, recording.model.action_shape))
        mask = arrays.pop("action_mask", every) > 0
        return Observation(**arrays, action_mask=mask, active=np.ones((size, agents), bool))

    reward, done = (
        np.broadcast_to(recording[f"batch/{name}"].reshape(size, -1), (size, agents))
        for name in ("reward", "done")
    )
    discount = np.float32(recording.meta["gamma"] * (1 - done))
    action = recording["batch/action"]
    return Batch(observation("obs"), action, reward, discount, observation("next_obs"))


def first_update(recording, monkeypatch):
    algorithm, batch = learner(recording), batch_of(recording)
    _, agents, actions = batch.obs.action_mask.shape
    spec = EnvSpec(
        num_agents=agents,
        action_size=actions,
        discrete=recording.discrete,
        shared_reward=recording["batch/reward"].ndim == 1,
    )
    later, now = (recording.arrays.get(f"noise/{when}") for when in ("next", "current"))
    draws = iter([later, later, now, now])  # the actor's loss is traced again for its metrics
    monkeypatch.setattr(jax.random, "normal", lambda *_: next(draws))

    @jax.jit
    def run():
        state = algorithm.init(KEY, spec, lane(batch.obs, 0))
        targets = from_di_engine(recording.model, recording.under("target"))["params"]
        state = state.replace(targets={name: targets[name] for name in state.targets})
        return algorithm.next_value(KEY, state, batch.next_obs), *algorithm.update(
            KEY, state, batch
        )

    return run()


def gradient(trainable):
    """After Adam's first step, its first moment is a tenth of the gradient."""
    return optax.tree.scale(10, trainable.optimizer.mu)


@pytest.mark.parametrize("name", [name for name in names("losses") if name != "sac_saturated"])
def test_losses_gradients_and_new_weights_match(name, monkeypatch):
    recording = Recording("losses", name)
    next_value, state, metrics = first_update(recording, monkeypatch)
    out = recording.under("out")

    def weights(prefix):  # a delayed actor has no gradient
        zeros = optax.tree.zeros_like(recording.under("params"))
        return from_di_engine(recording.model, zeros | recording.under(prefix))["params"]

    expected = {
        "next_value": out["next_value"],
        "critic_loss": out["critic_loss0"] + out.get("critic_loss1", 0),
        "actor_loss": out.get("policy_loss", 0),
        "gradients": weights("grad"),
        "params": weights("params_after"),
        "targets": {name: weights("target_after")[name] for name in state.targets},
    }
    found = {
        "next_value": next_value,
        "critic_loss": metrics["critic_loss"],
        "actor_loss": metrics["actor_loss"],
        "gradients": {"actor": gradient(state.actor), "critic": gradient(state.critic)},
        "params": state.params["params"],
        "targets": state.targets,
    }
    if "alpha_loss" in out:
        expected["alpha"] = out["alpha_loss"], recording["grad_log_alpha"]
        found["alpha"] = jax.value_and_grad(losses.temperature_loss)(
            recording["log_alpha"], metrics["entropy"], recording.meta["target_entropy"]
        )
    if "alpha_loss" in out and not recording.discrete:  # our discrete target is not a constant
        expected["log_alpha"] = recording["grad_log_alpha"], recording["log_alpha_after"]
        found["log_alpha"] = gradient(state.log_alpha), state.log_alpha.params
    chex.assert_trees_all_close(found, expected, **TOLERANCE)


def test_a_saturated_action_differs_by_di_engines_epsilon_alone(monkeypatch):
    recording = Recording("losses", "sac_saturated")
    exact = first_update(recording, monkeypatch)[2]["actor_loss"]
    assert abs(exact - recording["out/policy_loss"]) > 0.1

    def with_epsilon(mu, log_sigma, noise, mask):
        action = jnp.tanh(u := mu + jnp.exp(log_sigma) * noise)
        log_normal = jax.scipy.stats.norm.logpdf(u, mu, jnp.exp(log_sigma))
        return action, (log_normal - jnp.log(jnp.maximum(1 - action**2, 0) + 1e-6)).sum(-1)

    monkeypatch.setattr(kernels, "squashed_gaussian", with_epsilon)
    next_value, _, metrics = first_update(recording, monkeypatch)
    np.testing.assert_allclose(next_value, recording["out/next_value"], **TOLERANCE)
    np.testing.assert_allclose(metrics["actor_loss"], recording["out/policy_loss"], **TOLERANCE)

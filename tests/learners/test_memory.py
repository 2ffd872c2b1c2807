"""The GRU against Flax's, and a memory's way through acting, replay and run folders."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from maqac import rollout
from maqac.conformance.cues import Cues
from maqac.learners.observations import merged, time_first, transitions
from maqac.networks.kernels import gru
from tests.probes import SMALL, Clock, Recall, lane, small, small_trainer
from tests.runs.comparing import assert_same_bits

KEY = jax.random.key(0)
GRU = {"memory": "gru", "memory_width": 8}


def test_the_gru_and_its_gradient_equal_flaxs():
    steps, streams, width = 5, 3, 4
    rng = np.random.default_rng(0)
    shapes = (width, 3 * width), (steps, streams, 3 * width), (streams, width)
    arguments = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    keep, weights = rng.random((steps, streams, 1)) < 0.7, rng.normal(size=(steps, streams, width))

    def ours(kernel, gates, memory):
        return (weights * gru(None, kernel, gates, keep, memory)).sum()

    def flaxs(kernel, gates, memory):
        picks, own, zero = (
            np.split(np.eye(3 * width), 3, 1),
            jnp.split(kernel, 3, 1),
            np.zeros(width),
        )
        params = {f"i{x}": {"kernel": picks[i], "bias": zero} for i, x in enumerate("rzn")}
        params |= {f"h{x}": {"kernel": own[i]} for i, x in enumerate("rzn")}
        params["hn"]["bias"], total = zero, 0
        for t in range(steps):
            memory, _ = nn.GRUCell(width).apply({"params": params}, keep[t] * memory, gates[t])
            total += (weights[t] * memory).sum()
        return total

    found, expected = (jax.jit(jax.value_and_grad(f, (0, 1, 2)))(*arguments) for f in (ours, flaxs))
    chex.assert_trees_all_close(found, expected, atol=1e-5)


@pytest.mark.parametrize("share_actor", [True, False])
def test_replay_rebuilds_the_memory_that_acting_had(share_actor):
    """Across resets, an agent's leaving, the burn-in and the ring's wrap."""
    algorithm = small(**GRU, burn_in=3, sequence_length=6, share_actor=share_actor)
    sizes = {"replay_size": 8 * 16, "warmup_steps": 8 * 25, "normalize_observations": False}
    trainer = small_trainer(Cues(False), algorithm, n_step=1, **sizes)

    class Recording(type(algorithm)):
        def step(self, key, state, memory, obs, *, explore=False):
            memory, action, _ = super().step(key, state, memory, obs, explore=explore)
            return memory, action, memory

    trainer = trainer.replace(algorithm=Recording(**vars(algorithm)))

    @jax.jit
    def memories(state):
        state = jax.lax.fori_loop(0, 25, lambda _, state: trainer.collect(state), state)
        batch, learner = lane(trainer.draw(state)[1], 0), state.learner
        obs = transitions(batch, 0.9, algorithm.critic_view).obs
        replayed = learner.team.memory_at("actor", learner.actor.params, obs)
        return replayed, merged(time_first(batch.rows.extras)[3:-1]), obs.active

    replayed, acted, active = jax.device_get(memories(trainer.start(KEY)))
    assert 0.3 < active.mean() < 0.9
    assert np.abs(acted[active]).mean() > 0.01
    np.testing.assert_allclose(replayed[active], acted[active], atol=1e-5)


def test_a_policy_kept_by_hand_acts_as_in_collection_and_forgets_with_the_episode():
    env = Recall(discrete=False, actions=1, length=3)
    trainer = small_trainer(env, small(**GRU))
    policy = trainer.policy(trainer.start(KEY))
    rows = lane(jax.device_get(rollout.collect(KEY, env, policy, steps=12)), 0)
    history = policy.reset(lane(rows.timestep.obs, 0))
    for t in range(11):
        np.testing.assert_allclose(policy(KEY, history), rows.action[t], atol=1e-6)
        history = policy.push(history, rows.action[t], lane(rows.timestep, t + 1))
    starts = rows.timestep.step == 0
    assert starts.sum() == 3
    assert not rows.memory[starts].any()
    assert rows.memory[~starts].any(axis=-1).all()
    with pytest.raises(ValueError, match="needs its history"):
        policy(KEY, lane(rows.timestep.obs, 0))


def test_a_policy_with_a_memory_plays_with_more_agents_than_it_was_trained_with():
    trainer = small_trainer(Clock(), small(**GRU, agent_id=False), normalize_observations=False)

    def play():
        policy, crowd = trainer.policy(trainer.start(KEY)), Clock(agents=3)
        rollout.evaluate(KEY, crowd, policy, episodes=1)
        policy(KEY, policy.reset(crowd.reset(KEY)[1].obs))
        return rollout.collect(KEY, crowd, policy, steps=2)

    assert jax.eval_shape(play).memory.shape == (1, 2, 3, 8)


def test_an_actor_without_a_memory_cannot_start_one_with():
    plain = small_trainer(Clock())

    def start():
        source = plain.policy(plain.start(KEY))
        return small_trainer(Clock(), small(**GRU), initial_policy=source).start(KEY)

    with pytest.raises(ValueError, match="the initial policy has no memory"):
        jax.eval_shape(start)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps", "sizes"),
    [("masac", 16_000, SMALL | {"num_envs": 16}), ("mappo", 60_000, {"num_envs": 16})],
)
def test_a_bit_is_remembered_by_a_run_that_resumes_bit_for_bit_and_loads(
    name, steps, sizes, optimized
):
    options = {"memory": "gru", "memory_width": 16, "actor_width": 16, "critic_width": 32, **sizes}
    options |= {"algorithm": name, "progress": False, "eval_every": steps, "eval_episodes": 64}
    maqac.train(Recall(), steps=steps, out="whole", **options)
    maqac.train(Recall(), steps=steps // 4, out="parts", **options)
    maqac.train(Recall(), steps=steps, out="parts", resume=True, **options)
    assert_same_bits("whole", "parts")
    policy = maqac.load("parts", env=Recall())
    assert rollout.evaluate(KEY, Recall(), policy, episodes=64).returns.mean() > 0.9

"""HASAC's turns of one agent each, against a plain loop and against turns on the whole team."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import maqac
from maqac import settings
from maqac.conformance.cues import Cues
from maqac.learners import hasac
from maqac.learners.observations import masked
from maqac_envs.entities import Entities
from tests.learners.batches import KEY, fix_noise, fresh_update, made_up, update, with_both_obs
from tests.probes import lane, small, small_trainer

# Steps so long that one agent's changes what the next one does, and critics that stay as they are.
BOLD = {"actor_lr": 0.1, "critic_lr": 0.0}
OWN = {"critic_action": "own"}
RIVALS = {"shared": False, "states": 3, "critic_sees_agent_state": True}


class Whole(maqac.HASAC):
    def actor_loss(self, *arguments):
        return super().actor_loss(*arguments)


def thinned(batch):
    rng = np.random.default_rng(0)

    def thin_out(obs):
        mask = rng.random(obs.action_mask.shape) < 0.8
        return obs.replace(action_mask=mask, active=rng.random(obs.active.shape) < 0.8)

    return with_both_obs(batch, thin_out)


def assert_as_on_the_whole_team(algorithm, state, batch):
    """Adam's moments are not zeros here, or a step would hide all of a gradient but its sign."""
    moments = state.actor.optimizer
    rng = np.random.default_rng(0)
    spread = jax.tree.map(lambda x: rng.uniform(1e-8, 1e-7, x.shape).astype(x.dtype), moments.nu)
    state = state.replace(actor=state.actor.replace(optimizer=moments._replace(nu=spread)))
    whole = Whole(**settings.values(algorithm))
    found, expected = (jax.device_get(update(x, state, batch)[0]) for x in (algorithm, whole))
    chex.assert_trees_all_close(found.actor.optimizer, expected.actor.optimizer, atol=2e-6)
    chex.assert_trees_all_close(found.actor.params, expected.actor.params, atol=1e-4)
    return found.actor_metrics["entropy"], expected.actor_metrics["entropy"]


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        ("hasac", {}),
        ("hasac", RIVALS),
        ("hasac", {"critic_bins": 11, "value_limit": 5}),
        ("hasac", OWN | {"agent_id": False}),
        pytest.param("hasac", OWN | RIVALS | {"twin_critic": False}, marks=pytest.mark.slow),
        ("hasac", OWN | {"team_value": "sum", "pessimism": 0.3, "critic_bins": 11}),
        ("discrete hasac", {}),
        ("discrete hasac", {"team_value": "sum", "pessimism": 0.3}),
        pytest.param("discrete hasac", RIVALS, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_an_agent_alone_takes_the_step_that_it_would_in_the_whole_team(learner, options):
    algorithm, state, batch = made_up(learner, agents=3, **BOLD, **options)
    found, expected = assert_as_on_the_whole_team(algorithm, state, thinned(batch))
    assert found == pytest.approx(expected, rel=1e-4)


def test_discrete_agents_whose_critics_see_no_other_action_step_at_once():
    algorithm, state, batch = made_up("discrete hasac", agents=3, **BOLD, **OWN)
    assert_as_on_the_whole_team(algorithm, state, thinned(batch))


@pytest.mark.slow
def test_a_turn_scores_the_entities_that_its_agent_targets():
    _, state, batch = made_up("discrete hasac", agents=3)
    rivals = Entities(name="rivals", start=0, count=2, size=2, first_action=1)
    spec = dataclasses.replace(state.team.spec, entities=(rivals,))
    batch = with_both_obs(
        batch, lambda x: x.replace(agent_state=x.agent_state["far"].reshape(16, 3, 4))
    )
    algorithm = small("hasac", **BOLD, actor_delay=1, network="entities", entity_width=4)
    state = algorithm.init(KEY, spec, lane(batch.obs, 0))
    found, expected = assert_as_on_the_whole_team(algorithm, state, thinned(batch))
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("discrete", [False, True])
def test_a_turn_replays_the_agents_own_memory(discrete):
    runs = {"memory": "gru", "memory_width": 8, "burn_in": 2, "sequence_length": 4}
    algorithm = small("hasac", **BOLD, **runs, actor_delay=1)
    trainer = small_trainer(Cues(discrete), algorithm, updates_per_step=1)

    @jax.jit
    def drawn():
        state = jax.lax.fori_loop(0, 16, lambda _, x: trainer.collect(x), trainer.start(KEY))
        return state.learner, lane(trainer.draw(state)[1], 0)

    found, expected = assert_as_on_the_whole_team(algorithm, *drawn())
    assert found == pytest.approx(expected, rel=1e-4)


def test_discrete_turns_equal_a_plain_loop_over_legal_actions(monkeypatch):
    fix_noise(monkeypatch)  # the other agents then play their likeliest legal actions
    monkeypatch.setattr(jax.random, "permutation", lambda key, n: jnp.array([2, 0, 1]))
    algorithm, state, batch = made_up("discrete hasac", agents=3, shared=False, **BOLD)
    batch = thinned(batch)
    team, obs, adam = state.team, masked(batch.obs), optax.adam(0.1)

    @jax.jit
    def stepped(params, agent):
        def loss(params):
            logit = jnp.where(obs.action_mask, team.actor(params, obs)["logit"], -1e9)
            q = team.critic(state.critic.params, obs, logit.argmax(-1)).min(0)
            value = jax.nn.softmax(logit) * (q - 0.1 * jax.nn.log_softmax(logit))
            return -(value.sum(-1) * obs.active)[:, agent].sum() / obs.active.sum()

        return optax.apply_updates(
            params, adam.update(jax.grad(loss)(params), adam.init(params))[0]
        )

    def in_order(order):
        params = state.actor.params
        for agent in order:
            params = stepped(params, agent)
        return params

    found = fresh_update()(algorithm, state, batch)[0].actor.params
    chex.assert_trees_all_close(found, in_order([2, 0, 1]), atol=2e-3)
    assert optax.tree.norm(optax.tree.sub(found, in_order([0, 1, 2]))) > 0.1


def test_only_what_is_built_in_is_taken_apart(monkeypatch):
    class Clipped(maqac.HASAC):
        def optimizer(self, part, rate):
            return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))

    class Own(maqac.networks.ContinuousMAQAC):
        pass

    class Slower(maqac.HASAC):
        def learning_rate(self, part, updates):
            return 1e-4

    calls, take_turns = [], hasac._turns_alone
    monkeypatch.setattr(hasac, "_turns_alone", lambda *x: calls.append(1) or take_turns(*x))
    _, state, batch = made_up("hasac")

    def is_taken_apart(algorithm):
        def step():
            start = algorithm.init(KEY, state.team.spec, lane(batch.obs, 0))
            return algorithm.update(KEY, start, batch)

        calls.clear()
        jax.eval_shape(step)
        return bool(calls)

    arguments = 6, 5, 3, "reparameterization"
    spread = maqac.networks.ContinuousMAQAC(*arguments, share_actor=False, critic_action="joint")
    assert is_taken_apart(Slower())
    assert not is_taken_apart(Whole())
    assert not is_taken_apart(Clipped())
    assert not is_taken_apart(maqac.HASAC(model=Own(*arguments, share_actor=False)))
    assert not is_taken_apart(maqac.HASAC(model=spread))  # each action reaches every output

"""A researcher's changes to a learner take public names only."""

import dataclasses
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import maqac
from maqac import settings
from tests.learners.batches import made_up, update
from tests.probes import Matching, small_trainer

KEY = jax.random.key(0)
SIZES = {"actor_width": 8, "critic_width": 8, "actor_depth": 1, "critic_depth": 1}


class Changed:
    """Losses whose gradient is 1 for every weight, and plain descent on a falling schedule."""

    def actor_loss(self, params, *rest):
        loss, metrics = super().actor_loss(params, *rest)
        return 0 * loss + optax.tree.sum(params), metrics | {"of_actor": jnp.float32(3)}

    def critic_loss(self, params, *rest):
        loss, metrics = super().critic_loss(params, *rest)
        return 0 * loss + optax.tree.sum(params), metrics | {"of_critic": jnp.float32(4)}

    def learning_rate(self, part, updates):
        return 1.0 if part == "actor" else 0.5**updates

    def optimizer(self, part, rate):
        return optax.chain(optax.clip(0.01), optax.sgd(rate))


class ChangedMASAC(Changed, maqac.MASAC):
    pass


class ChangedMAPPO(Changed, maqac.MAPPO):
    pass


@pytest.mark.parametrize(
    ("algorithm", "actor_steps"),
    [
        (ChangedMASAC(**SIZES), 2),
        (ChangedMAPPO(**SIZES, epochs=1, minibatches=2, rollout_steps=4), 4),
    ],
    ids=["masac", "mappo"],
)
def test_a_loss_a_schedule_clipping_an_optimiser_and_metrics_are_all_heard(algorithm, actor_steps):
    trainer = small_trainer(Matching(), algorithm)
    start = trainer.init(KEY)
    state, metrics = trainer.run(start, 2)
    assert (metrics["of_actor"], metrics["of_critic"]) == (3, 4)
    before, after = jax.device_get((start.learner.params, state.learner.params))
    moved = jax.tree.map(np.subtract, before, after)["params"]
    for part, distance in {"actor": actor_steps, "critic": 1 + 1 / 2 + 1 / 4 + 1 / 8}.items():
        for x in jax.tree.leaves(moved[part]):
            np.testing.assert_allclose(x, 0.01 * distance, atol=1e-6)


def test_a_subclass_never_runs_another_classes_compiled_program():
    size = jax.jit(lambda learner: jnp.zeros(learner.size))
    kinds = [type("Same", (maqac.MASAC,), {"size": size}) for size in range(100)]
    assert [size.trace(kind()).out_info.size for kind in kinds] == list(range(100))
    for parent in (maqac.Trainer(Matching(), maqac.MASAC()), maqac.Policy(maqac.MASAC(), 0, 0)):
        child = type("Child", (type(parent),), {})
        assert jax.tree.structure(child(**vars(parent))) != jax.tree.structure(parent)
    assert json.loads(json.dumps(dataclasses.asdict(maqac.MASAC()))) == vars(maqac.MASAC())


def test_the_temperature_follows_the_entropy_although_a_loss_does_not_report_it():
    class Quiet(maqac.MASAC):
        def actor_loss(self, *arguments):
            return super().actor_loss(*arguments)[0], {}

    algorithm, state, batch = made_up("masac")
    quiet = Quiet(**settings.values(algorithm))
    chex.assert_trees_all_close(update(quiet, state, batch), update(algorithm, state, batch))


def test_a_subclass_may_mean_something_else_by_the_name_of_a_method():
    class Own(maqac.MASAC):
        learning_rate: float = 0.5
        optimizer: str = "sgd"
        experience: int = 3

        def step(self, weights, gradient):
            return weights - self.learning_rate * gradient

    trainer = small_trainer(Matching(), Own())
    with pytest.warns(UserWarning, match="maqac does not") as warned:
        _, metrics = jax.eval_shape(lambda: trainer.run(trainer.init(KEY), 1))
    names = {str(x.message).partition("Own.")[2].partition(",")[0] for x in warned}
    assert names >= {"learning_rate", "optimizer", "experience", "step"}
    assert "critic_loss" in metrics


def test_a_changed_action_is_the_one_that_is_played():
    class Capped(maqac.MAPPO):
        def act(self, *arguments, **options):
            return jnp.maximum(super().act(*arguments, **options), 2)

    class Halved(maqac.Policy):
        def __call__(self, key, obs):
            return super().__call__(key, obs) / 2

    trainer = small_trainer(Matching(), Capped(**SIZES))
    policy = trainer.policy(trainer.start(KEY))
    halved = Halved(policy.algorithm, policy.learner, policy.normalizer)
    assert (maqac.rollout.collect(KEY, Matching(), halved, steps=2).action == 1).all()

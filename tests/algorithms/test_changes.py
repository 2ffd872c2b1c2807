"""A researcher's changes to a learner take public names only."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import maqac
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

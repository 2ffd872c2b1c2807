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
from maqac.learners import ALGORITHMS
from tests.learners.batches import made_up, update
from tests.probes import Matching, lane, small_trainer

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


def subclass(parent, annotations=None, **members):
    return type("Mine", (parent,), {"__annotations__": annotations or {}, **members})


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (subclass(maqac.MASAC, optimizer=lambda self, rate: 0), "optimizer must take part, rate"),
        (subclass(maqac.BC, optimizer=lambda self: 0), "optimizer must take part, rate"),
        (subclass(maqac.MASAC, step=lambda self, a, b, c, d: 0), "step must take .*explore"),
        (subclass(maqac.MASAC, experience=3), "experience is a field that hides"),
        (subclass(maqac.MASAC, {"learning_rate": float}, learning_rate=0.5), "learning_rate is a"),
        (subclass(maqac.MAPPO, next_value=lambda *_: 0), "next_value is never called: MAPPO has"),
        (subclass(maqac.MASAC, critics_loss=lambda *_: 0), "critics_loss .* mean critic_loss"),
        (subclass(maqac.QMIX, optimiser=lambda *_: 0), "optimiser .* mean optimizer"),
    ],
)
def test_an_override_that_would_not_be_called_is_refused(kind, cause):
    with pytest.raises(ValueError, match=f"Mine.{cause}"):
        maqac.make_trainer(Matching(), kind)
    with pytest.raises(ValueError, match=f"Mine.{cause}"):
        small_trainer(Matching(), kind()).start(KEY)


@pytest.mark.parametrize(
    ("parent", "loss"),
    [(maqac.MASAC, "critic_loss"), (maqac.HASAC, "actor_loss"), (maqac.VDN, "critic_loss")],
)
def test_a_loss_without_its_metrics_is_refused(parent, loss):
    _, state, batch = made_up("discrete masac")
    bare = subclass(parent, **{loss: lambda self, params, *_: optax.tree.sum(params)})()
    with pytest.raises(ValueError, match="a loss must return a pair"):
        update(bare, bare.init(KEY, state.team.spec, lane(batch.obs, 0)), batch)


def test_a_helper_may_have_the_name_of_another_learners_method():
    class Mine(maqac.MASAC):
        def reward(self, batch):
            return 2 * batch.reward

        def critic_losses(self):
            return "for a notebook"

        def critic_loss(self, params, state, batch, target):
            return super().critic_loss(params, state, batch, (lambda: self.reward(batch))()[:, :1])

    assert type(maqac.make_trainer(Matching(), Mine).algorithm) is Mine


class Fixed(maqac.MASAC):
    def make_model(self, spec, obs):
        return maqac.MASAC(actor_width=self.actor_width).make_model(spec, obs)


@pytest.mark.parametrize(
    ("learner", "given", "cause"),
    [
        (Fixed, {"critic_width": 512}, "Fixed.make_model does not use it"),
        ("masac", {"memory_width": 8}, "it goes with memory=gru"),
        ("masac", {"entity_width": 8}, "it goes with network=entities"),
        ("masac", {"target_entropy_fraction": 0.5}, "it goes with discrete actions"),
        ("masac", {"team_value": "sum"}, "it goes with a team's value"),
        ("masac", {"critic_layer_norm": False, "critic_depth": 1}, "it goes with a critic_depth"),
        ("masac", {"encoder_width": 7}, "it goes with images"),
        ("bc", {"gamma": 0.5}, "it goes with rewards"),
        ("mappo", {"n_step": 2}, "mappo is on-policy"),
        ("gail", {"n_step": 2}, "gail does not use it"),
    ],
)
def test_a_setting_that_would_change_nothing_is_refused(learner, given, cause):
    with pytest.raises(ValueError, match=f"{next(iter(given))} would change nothing: {cause}"):
        maqac.make_trainer(Matching(), learner, **given)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_width_and_depth_has_a_limit(name):
    kind = ALGORITHMS[name]
    for size in (x for x in settings.declared(kind) if x.endswith(("_width", "_depth", "_bins"))):
        with pytest.raises(ValueError, match=f"{size} must be"):
            settings.validate(kind(**{size: 10**6}))


def test_a_size_that_an_overridden_model_reads_takes_effect_and_none_is_tuned():
    trainer = maqac.make_trainer("mujoco-halfcheetah", Fixed, actor_width=7)
    assert jax.eval_shape(trainer.start, KEY).learner.team.model.actor_head_hidden_size == 7
    assert trainer.algorithm.critic_bins == 0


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

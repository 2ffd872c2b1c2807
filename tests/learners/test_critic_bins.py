"""Critics that give a distribution over bins, against SciPy and against a known value."""

import copy
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import maqac
from maqac import envs
from maqac.learners import losses
from maqac.runs import migrations
from maqac.runs.config import reruns
from maqac.runs.config.description import describe
from maqac.runs.plan import make_plan
from tests.learners.batches import KEY, made_up
from tests.probes import Probe, small, small_trainer

VALUES = np.linspace(-10, 10, 21, dtype=np.float32)


class OwnLoss(maqac.MASAC):
    def critic_loss(self, *arguments):
        return super().critic_loss(*arguments)


def histogram(target):
    density = scipy.stats.norm.pdf(VALUES, np.clip(target, -10, 10)[..., None], 0.75)
    return density / density.sum(-1, keepdims=True)


def test_the_loss_is_the_divergence_from_a_normal_curve_about_the_target():
    rng = np.random.default_rng(0)
    logit, target = rng.normal(size=(2, 9, 3, 21)), rng.uniform(-14, 14, (9, 3))
    mask = rng.random((9, 3)) < 0.7
    expected = scipy.stats.entropy(histogram(target), scipy.special.softmax(logit, -1), axis=-1)
    loss, gradient = jax.value_and_grad(losses.histogram_loss)(
        logit, VALUES, np.where(mask, target, np.nan), mask
    )
    assert float(loss) == pytest.approx(expected.sum(0)[mask].mean(), rel=1e-5)
    assert np.isfinite(gradient).all() and not gradient[:, ~mask].any()


def test_the_best_distribution_has_the_targets_mean_however_rare_the_outliers_are():
    targets = np.array([6.3] * 99 + [-7.0])[:, None]
    best = np.log(histogram(targets).mean(0) + 1e-30)

    def loss(logit):
        each = jnp.broadcast_to(logit, (1, 100, 1, 21))
        return losses.histogram_loss(each, VALUES, targets, np.ones((100, 1), bool))

    np.testing.assert_allclose(jax.grad(loss)(best), 0, atol=1e-6)
    assert np.exp(best[0]) @ VALUES == pytest.approx(targets.mean(), abs=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"shared": False}, {"critic_action": "own", "twin_critic": False}], ids=str
)
def test_a_critics_value_is_the_mean_of_its_bins_and_each_output_learns_its_target(options):
    algorithm, state, batch = made_up("masac", critic_bins=21, value_limit=10, **options)
    team, params, obs = state.team, state.critic.params, batch.obs
    found = scipy.special.softmax(team.q_logit(params, obs, batch.action), -1)
    np.testing.assert_allclose(team.critic(params, obs, batch.action), found @ VALUES, atol=1e-5)
    target = np.random.default_rng(0).uniform(-5, 5, team.counts(obs).shape)
    each = scipy.stats.entropy(np.broadcast_to(histogram(target), found.shape), found, axis=-1)
    counts = np.asarray(obs.active if found.shape[2] > 1 else team.counts(obs))
    loss, metrics = algorithm.critic_loss(params, state, batch, target)
    assert metrics["clipped_targets"] == 0
    assert algorithm.critic_loss(params, state, batch, target - 16)[1]["clipped_targets"] == 1
    assert float(loss) == pytest.approx(each.sum(0)[counts].mean(), rel=1e-5)


def test_the_bins_reach_as_far_as_the_discount_needs_unless_the_user_says():
    def limit(algorithm="masac", sweep=None, **overrides):
        plan = make_plan("mamujoco-ant-4x2", algorithm, overrides=overrides, sweep=sweep)
        return plan.trainer.algorithm.value_limit

    assert (limit(), limit(gamma=0.9), limit(gamma=1.0)) == (200, 20, 20_000)
    assert limit(sweep={"gamma": [0.9, 0.999]}) == 2000
    assert limit(sweep={"gamma": [0.9, 0.999]}, value_limit=7) == limit(value_limit=7) == 7
    assert limit(maqac.MASAC(critic_bins=11, value_limit=7)) == 7


def test_tuned_bins_yield_to_raw_rewards_and_to_weights_or_a_model_without_them():
    env = envs.make("mamujoco-ant-4x2")
    tuned, plain = maqac.make_trainer(env), maqac.make_trainer(env, critic_bins=0)
    assert not maqac.make_trainer(env, normalize_rewards=False).algorithm.critic_bins
    assert not maqac.make_trainer(env, OwnLoss).algorithm.critic_bins
    assert not maqac.make_trainer(env, "gail").algorithm.critic_bins
    for source, bins in [(tuned, 101), (plain, 0)]:
        learner = jax.eval_shape(source.start, KEY).learner
        assert maqac.make_trainer(env, initial_params=learner.params).algorithm.critic_bins == bins
    given = tuned.replace(algorithm=tuned.algorithm.replace(model=learner.team.model))
    assert jax.eval_shape(given.start, KEY).learner.team.bin_values is None
    with pytest.raises(ValueError, match="critic_bins has no effect on a model of your own"):
        maqac.make_trainer(env, model=learner.team.model, critic_bins=11)


def test_a_stored_config_keeps_its_bins_or_their_absence_unless_they_no_longer_fit(tmp_path):
    def bins(stored, **given):
        (path := tmp_path / "config.json").write_text(json.dumps(stored))
        learner = make_plan(
            **reruns.arguments_in(path, {"overrides": {}} | given)
        ).trainer.algorithm
        return learner.critic_bins, learner.value_limit

    def before_bins(stored, part):
        del part["critic_bins"], part["value_limit"]
        return stored

    stored = json.loads(describe(make_plan("mamujoco-ant-4x2", overrides={})))
    assert bins(stored) == (101, 200)
    assert bins(stored, overrides={"gamma": 0.999}) == (101, 2000)
    assert bins(stored, overrides={"normalize_rewards": False})[0] == 0
    assert bins(stored, env="mamujoco-swimmer-2x1")[0] == 0
    assert bins(before_bins(stored, stored["algorithm"]["settings"]))[0] == 0

    model = maqac.networks.ContinuousMAQAC(12, 17, 3, "reparameterization")
    new = json.loads(describe(make_plan(overrides={"model": model})))
    old = copy.deepcopy(new)
    migrations.migrate(before_bins(old, old["algorithm"]["model"]["options"]))
    assert old == new


def test_what_was_tuned_with_the_bins_goes_with_them_in_a_rerun(tmp_path):
    def rerun(first, **second):
        (path := tmp_path / "config.json").write_bytes(describe(make_plan(overrides=first)))
        learner = make_plan(**reruns.arguments_in(path, {"overrides": second})).trainer.algorithm
        return learner.critic_bins, learner.twin_critic, learner.actor_width

    model = maqac.networks.ContinuousMAQAC(12, 17, 3, "reparameterization")
    assert rerun({}) == (51, False, 128)
    assert rerun({}, critic_bins=0) == rerun({}, model=model) == (0, True, 64)
    assert rerun({"actor_width": 16}, normalize_rewards=False) == (0, True, 16)


def test_bins_that_were_laid_out_for_normalised_rewards_warn_of_raw_ones():
    with pytest.warns(UserWarning, match="bins end at 200; set value_limit"):
        maqac.make_trainer().replace(normalize_rewards=False).validate()


def test_bins_are_refused_where_they_cannot_work():
    with pytest.raises(ValueError, match="critic_bins must be 0, or else at least 2"):
        jax.eval_shape(small_trainer(Probe(), small(critic_bins=1)).start, KEY)
    with pytest.raises(ValueError, match="critic_bins needs continuous actions"):
        made_up("discrete hasac", critic_bins=11)

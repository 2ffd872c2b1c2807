import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from maqac.learners import losses


def test_squashed_density_matches_the_change_of_variables():
    mu, log_sigma, noise = np.random.default_rng(0).normal(size=(3, 50, 3)) * 0.7
    mask = np.broadcast_to([True, True, False], mu.shape)
    action, log_prob = losses.squashed_gaussian(mu, log_sigma, noise, mask)
    u = mu + np.exp(log_sigma) * noise
    expected = scipy.stats.norm.logpdf(u, mu, np.exp(log_sigma)) - np.log1p(-(np.tanh(u) ** 2))
    np.testing.assert_allclose(action, np.tanh(u) * mask, atol=1e-6)
    np.testing.assert_allclose(log_prob, expected[:, :2].sum(-1), atol=1e-5)


def test_a_saturated_action_keeps_its_gradient():
    def log_prob(mu):
        return losses.squashed_gaussian(mu, jnp.zeros(1), jnp.zeros(1), jnp.ones(1, bool))[1]

    assert jax.grad(log_prob)(jnp.array([30.0])) == pytest.approx(2)


def test_soft_value_takes_the_smaller_critic():
    q = jnp.array([[[1.0], [5.0]], [[3.0], [4.0]]])
    assert losses.soft_value(q, jnp.array([[2.0], [-2.0]]), 0.5).tolist() == [[0], [5]]


def test_a_terminal_target_ignores_the_next_value():
    target = losses.td_target(jnp.ones(2), jnp.array([0.5, 0]), jnp.array([4, jnp.nan]))
    assert target.tolist() == [3, 1]


def test_critic_loss_averages_over_the_masked_entries():
    q = jnp.array([[[1.0, 9.0]], [[4.0, 9.0]]])
    target = jnp.array([[2.0, jnp.nan]])
    assert losses.critic_loss(q, target, jnp.array([[True, False]])) == 1 + 4
    assert losses.critic_loss(q, target, jnp.array([[False, False]])) == 0

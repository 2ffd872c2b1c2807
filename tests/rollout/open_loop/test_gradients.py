"""MJX's derivatives against finite differences of `mujoco.rollout`."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac_envs.physics.mjx_internals import mjx, solver
from maqac_rollout.open_loop import rollout
from tests.rollout.open_loop import models
from tests.rollout.open_loop.models import oracle

NSTEP = 8
WEIGHTS = np.random.default_rng(0).normal(size=(NSTEP, 6))


def score(state, sensordata):
    return (state * WEIGHTS[:, :5]).sum() + 0.01 * (sensordata * WEIGHTS[:, 5:]).sum()


def make_loss(model):
    on_device = mjx.put_model(model)

    def loss(inputs):
        edited = on_device.replace(body_mass=inputs["mass"], geom_friction=inputs["friction"])
        return score(*rollout(edited, inputs["state"], inputs["control"]))

    return loss


def make_inputs(model):
    """Pucks that slide, land and rest."""
    resting = oracle(model, models.default_state(model), nstep=2000)[0][0, -1]
    control = np.random.default_rng(1).normal(size=(3, NSTEP, 2))
    control[2] = 0
    return {
        "state": np.array([[0, 0, 0, 0.5, 0], [0, 0, 0.005, 0.1, -0.3], resting]),
        "control": control,
        "mass": model.body_mass.copy(),
        "friction": model.geom_friction.copy(),
    }


def finite_differences(model, inputs, step=1e-7):
    def loss(name, change):
        given, edited = inputs | {name: inputs[name] + change}, copy.copy(model)
        edited.body_mass, edited.geom_friction = given["mass"], given["friction"]
        edited.dof_M0[:] = given["mass"][1]  # where C MuJoCo keeps a simple body's inertia
        return score(*oracle(edited, given["state"], given["control"]))

    def slopes(name, value):
        changes = step * np.eye(value.size).reshape(-1, *value.shape)
        rises = [loss(name, change) - loss(name, -change) for change in changes]
        return np.reshape(rises, value.shape) / (2 * step)

    return {name: slopes(name, value) for name, value in inputs.items()}


def assert_matches(actual, expected):
    for name in expected:
        assert np.abs(expected[name]).max() > 0.01
        np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-5, err_msg=name)


@pytest.mark.slow
def test_reverse_mode_with_contact_and_beside_diverged_rollouts(x64):
    model = models.puck()
    inputs = make_inputs(model)
    state = np.vstack([inputs["state"], np.full(5, np.nan), inputs["state"][:1]])
    control = np.vstack([inputs["control"], inputs["control"][:2]])
    control[4, 0] = np.inf
    given = inputs | {"state": state, "control": control}

    traced = jax.jit(jax.grad(make_loss(model))).trace(given)
    gradient = traced.lower().compile()(given)
    for name in ("state", "control"):
        assert not gradient[name][3:].any()
        gradient[name] = gradient[name][:3]
    assert_matches(gradient, finite_differences(model, inputs))

    # A GPU would use TF32 for a product that did not ask for more.
    products = [line for line in traced.lower().as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert solver.solve is mjx.solve


@pytest.mark.slow
def test_forward_mode_with_elliptic_cones(x64):
    model = models.puck('cone="elliptic"')
    inputs = make_inputs(model)
    assert_matches(jax.jacfwd(make_loss(model))(inputs), finite_differences(model, inputs))


@pytest.mark.slow
def test_reverse_mode_through_runge_kutta_side_by_side(x64, own_caches, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    model = models.pendulum(option='integrator="RK4"', joint='range="-30 15"')
    state, control = models.diverging_inputs()

    def loss(run, gear):
        return run(gear)[0][:2, :, 1].sum()

    def on_mjx(gear):
        edited = mjx.put_model(model).replace(actuator_gear=gear * jnp.asarray(model.actuator_gear))
        return rollout(edited, state, control)

    def on_c(gear):
        edited = copy.copy(model)
        edited.actuator_gear *= gear
        return oracle(edited, state[:2], control[:2])

    expected = (loss(on_c, 1 + 1e-5) - loss(on_c, 1 - 1e-5)) / 2e-5
    np.testing.assert_allclose(jax.grad(loss, 1)(on_mjx, 1.0), expected, rtol=1e-4)


@pytest.mark.slow
def test_a_linearisation_at_rest(x64):
    model = models.resting()
    state = models.default_state(model)
    actual = jax.jacfwd(lambda x: rollout(model, x, nstep=3, engine="mjx")[0][0, -1])(state)
    changes = 1e-6 * np.eye(state.size)
    above, below = (oracle(model, state + x, nstep=3)[0][:, -1] for x in (changes, -changes))
    np.testing.assert_allclose(actual, (above - below).T / 2e-6, atol=1e-7)

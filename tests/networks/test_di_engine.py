"""Weights, outputs and gradients against those recorded from DI-engine."""

import chex
import jax
import numpy as np
import pytest

from maqac.networks import DiscreteMAQAC, from_di_engine
from tests.di_engine import TOLERANCE, Recording, names


def outputs(model, params, inputs):
    """Named as in the recordings."""
    data = {"obs": {k: v for k, v in inputs.items() if k != "action"}}
    data |= {k: v for k, v in inputs.items() if k == "action"}
    found = dict(model.apply(params, data, mode="compute_actor"))
    found.pop("action_mask", None)
    if isinstance(found.get("logit"), tuple):
        found["mu"], found["sigma"] = found.pop("logit")
    q = model.apply(params, data, mode="compute_critic")["q_value"]
    return found | ({"q0": q[0], "q1": q[1]} if model.twin_critic else {"q0": q})


@pytest.mark.parametrize("name", names("networks"))
def test_outputs_and_gradients_match(name):
    recording = Recording("networks", name)
    model, expected, cotangents = recording.model, *map(recording.under, ("out", "cotangent"))
    if "one_action" in name:  # DI-engine loses the action axis here, and we keep it
        for arrays in (expected, cotangents):
            arrays["action"] = arrays["action"][..., None]

    @jax.jit
    def differentiate(params, inputs):
        found, pullback = jax.vjp(lambda *x: outputs(model, *x), params, inputs)
        return found, *pullback(cotangents)

    params = from_di_engine(model, recording.under("params"))
    found, gradients, input_gradients = differentiate(params, recording.under("in"))
    chex.assert_trees_all_equal_shapes(found, expected)
    chex.assert_trees_all_close(found, expected, **TOLERANCE)
    chex.assert_trees_all_close(
        gradients, from_di_engine(model, recording.under("grad")), **TOLERANCE
    )
    for key, gradient in recording.under("grad_in").items():
        np.testing.assert_allclose(input_gradients[key], gradient, **TOLERANCE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {k: v for k, v in d.items() if k != "actor.2.mu.bias"}, "no 'actor.2.mu.bias'"),
        (
            lambda d: d | {"critic.1.0.weight": np.zeros((16, 3))},
            r"'critic.1.0.weight' has shape \(16, 3\), and the model needs \(16, 16\)",
        ),
        (lambda d: d | {"actor.0.bias": "text"}, "'actor.0.bias' cannot be read"),
        (lambda d: d | {"actor.2.main.2.bias": np.zeros(16)}, "no place for 'actor.2.main.2.bias'"),
        (lambda d: {"model": d, "target_model": d}, r"pass its entry \['model'\]"),
        (lambda d: list(d), "must map names to arrays"),
    ],
)
def test_weights_that_do_not_fit_are_named(change, message):
    recording = Recording("networks", "reparameterization_twin_l1")
    with pytest.raises(ValueError, match=message):
        from_di_engine(recording.model, change(recording.under("params")))


def test_an_option_that_di_engine_lacks_is_named():
    with pytest.raises(ValueError, match="agent_id=False"):
        from_di_engine(DiscreteMAQAC(7, 11, 5, agent_id=True), {})


def test_an_npz_file_of_float64_is_read_as_it_is():
    recording = Recording("networks", "discrete_single_l1")
    weights = recording.under("params")
    np.savez("weights.npz", **{k: v.astype(np.float64) for k, v in weights.items()})
    with np.load("weights.npz") as file:
        found = from_di_engine(recording.model, file)
    chex.assert_trees_all_equal(found, from_di_engine(recording.model, weights), strict=True)

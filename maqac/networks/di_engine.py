"""Read the weights of DI-engine's MAQAC models."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from maqac.networks.models import ContinuousMAQAC, DiscreteMAQAC

Model = DiscreteMAQAC | ContinuousMAQAC

_DI_ENGINES_OPTIONS = {
    "actor_norm": True,
    "share_actor": True,
    "agent_id": False,
    "critic_action": "own",
    "critic_sees_agent_state": False,
    "encoder_width": 0,
}


def from_di_engine(model: Model, state_dict: Mapping[str, Any]) -> dict[str, Any]:
    """The `params` for `model.apply`, from the `state_dict` of DI-engine's model.

    The values may be anything that NumPy can read, so torch need not be installed. A key that is
    missing, left over or of the wrong shape raises a ValueError that names it.
    """
    if not isinstance(model, Model):
        raise ValueError(f"model must be a DiscreteMAQAC or ContinuousMAQAC, not {type(model)}")
    for name, value in _DI_ENGINES_OPTIONS.items():
        if getattr(model, name) != value:
            raise ValueError(f"DI-engine's weights need a model with {name}={value!r}")
    if not isinstance(state_dict, Mapping):
        raise ValueError(f"state_dict must map names to arrays, not be {type(state_dict)}")
    if "model" in state_dict:
        raise ValueError("this is a whole DI-engine checkpoint; pass its entry ['model']")

    data = {"agent_state": np.zeros(model.agent_obs_shape, np.float32)[None, None]}
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), data))["params"]
    params, unused = {}, set(state_dict)
    for path, leaf in traverse_util.flatten_dict(shapes).items():
        keys = _keys(model, path)
        # PyTorch stores [outputs, inputs], and mu and sigma apart.
        shape = (leaf.shape[-1] // len(keys), *leaf.shape[:-1])
        params[path] = jnp.asarray(np.concatenate([_read(state_dict, k, shape) for k in keys]).T)
        unused -= set(keys)
    if unused:
        raise ValueError(
            f"the model has no place for {min(unused)!r}; check its layer numbers and norm_type"
        )
    return {"params": traverse_util.unflatten_dict(params)}


def _keys(model: Model, path: tuple[str, ...]) -> list[str]:
    """DI-engine's names for the parameter at `path`, such as ("actor", "hidden_0", "bias")."""
    *network, layer, parameter = path
    prefix = network[0]
    if prefix == "critic" and model.twin_critic:
        prefix += "." + network[1].removeprefix("q_")
    discrete = isinstance(model, DiscreteMAQAC)
    if layer == "hidden_0":
        layers = ["0"]
    elif layer != "output":
        kind, number = layer.split("_")
        index = (int(number) - 1) * (3 if model.norm_type else 2) + (kind == "norm")
        layers = [f"2.Q.0.{index}" if discrete else f"2.main.{index}"]
    elif isinstance(model, DiscreteMAQAC):
        layers = ["2.Q.1.0"]
    elif prefix == "actor" and model.action_space == "reparameterization":
        layers = ["2.mu", "2.log_sigma_layer"]
    else:
        layers = ["2.last"]
    return [f"{prefix}.{name}.{'bias' if parameter == 'bias' else 'weight'}" for name in layers]


def _read(state_dict: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> Any:
    if key not in state_dict:
        raise ValueError(
            f"state_dict has no {key!r}; check the model's class, action_space, twin_critic, "
            "layer numbers and norm_type"
        )
    try:
        array = np.asarray(state_dict[key]).astype(np.float32)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{key!r} cannot be read as an array of numbers: {error}") from error
    if array.shape != shape:
        raise ValueError(f"{key!r} has shape {array.shape}, and the model needs {shape}")
    return array

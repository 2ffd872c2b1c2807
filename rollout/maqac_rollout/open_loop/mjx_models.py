"""Splits models into a structure, which MJX compiles for, and parameters, which are data.

`mjx.put_model` takes 10 to 20 ms, too long for each of a thousand models on each call. It runs
once per structure, and the parameters are read straight from each `MjModel`.
"""

import dataclasses
import functools
import hashlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from maqac_envs.physics.devices import default_device
from maqac_envs.physics.mjx_internals import mjx
from maqac_envs.physics.mjx_support import refusal, require_supported
from maqac_rollout.open_loop.arguments import Numbers
from maqac_rollout.open_loop.state_layout import AnyModel

Structure = Any  # the PyTreeDef of (mjx.Model, eq_active0)

# MJX holds these as constants but a step never reads them. Several follow from the parameters,
# so without dropping them a randomised model would be compiled many times over.
_UNREAD = (
    *("body_margin", "body_sameframe", "body_simple", "dof_simplenum", "geom_sameframe"),
    *("site_sameframe", "tex_data", "key_time", "key_qpos", "key_qvel", "key_act", "key_mpos"),
    *("key_mquat", "key_ctrl"),
)
_CONSTANT_FIELDS = [
    prefix + field.name
    for prefix, owner in (("", mjx.Model), ("opt.", mjx.Option))
    for field in owner.fields()
    if field.type is not jax.Array
    and field.name not in {"opt", "stat", "_impl", "signature", "eq_active0", *_UNREAD}
]
_constants_of = operator.attrgetter(*_CONSTANT_FIELDS)
# A parameter this large, such as a height field, is stacked only if the models differ in it.
_LARGE = 4096


class Group(NamedTuple):
    """The models of one structure. Each parameter is in one of the lists, and None in the other."""

    structure: Structure
    shared: list[Numbers | None]
    stacked: list[Numbers | None]  # [len(rows), ...]
    rows: list[int]  # the places of these models in the user's sequence


def prepare(models: Sequence[AnyModel]) -> list[Group]:
    distinct = {id(model): model for model in models}
    splits = {identity: _split(model) for identity, model in distinct.items()}
    rows_of: dict[tuple[Structure, tuple[Any, ...]], list[int]] = {}
    for row, model in enumerate(models):
        structure, parameters = splits[id(model)]
        rows_of.setdefault((structure, tuple(x.shape for x in parameters)), []).append(row)

    groups = []
    for (structure, _), rows in rows_of.items():
        group = Group(structure, [], [], rows)
        for values in zip(*(splits[id(models[row])][1] for row in rows), strict=True):
            shared = len(distinct) == 1 or _large_and_equal(values)
            group.shared.append(_as_real(values[0]) if shared else None)
            group.stacked.append(None if shared else _as_real(_stack(values)))
        groups.append(group)
    return groups


def join(structure: Structure, *parts: list[Any]) -> tuple[mjx.Model, jax.Array]:
    """The model and its default equality flags, from a group's shared and own parameters."""
    parameters = [b if a is None else a for a, b in zip(*parts, strict=True)]
    model, eq_active = jax.tree.unflatten(structure, parameters)
    return model, eq_active


def _split(model: AnyModel) -> tuple[Structure, list[Numbers]]:
    require_supported(model)
    if isinstance(model, mujoco.MjModel):
        structure, readers = _template(_Keyed(_fingerprint(model), [model]))
        return structure, [read(model) for read in readers]
    if model.impl != mjx.Impl.JAX:
        raise ValueError(f'model must be put with impl="jax", not "{model.impl.value}"')
    if model.body_mass.ndim != 1 or model.qpos0.ndim != 1:
        raise ValueError("model has a batch axis: pass a sequence of models, or use jax.vmap")
    parameters, structure = jax.tree.flatten(_reduced(model))
    return structure, [x if hasattr(x, "shape") else np.asarray(x) for x in parameters]


def _reduced(model: mjx.Model) -> tuple[mjx.Model, Any]:
    """The model without constants that would force needless compilations, and its eq_active0."""
    blank = {name: np.zeros(0) for name in _UNREAD}
    reduced = model.replace(**blank, signature=0, eq_active0=np.ones(model.neq, bool))
    if not model.nhfield:
        reduced = reduced.tree_replace({"_impl.geom_rbound_hfield": np.zeros(0)})
    return reduced, np.asarray(model.eq_active0)


def _fingerprint(model: mujoco.MjModel) -> bytes:
    """Equal for two models only if `mjx.put_model` gives them the same structure."""
    option = model.opt
    parts = [
        *_constants_of(model),
        # From here on, the parameters from which put_model derives constants or refusals.
        bool(option.density > 0 or option.viscosity > 0 or option.wind.any()),
        model.dof_frictionloss > 0,
    ]
    if model.ntendon:
        parts += [model.tendon_frictionloss > 0, np.sign(model.tendon_lengthspring)]
        parts += [model.tendon_tensionref, model.wrap_capstan > 0]
        parts += [model.wrap_prm, model.geom_pos, model.geom_size, model.site_pos]
    if model.nmesh or model.nhfield:
        parts += [model.geom_margin != 0, model.pair_margin != 0]
    if model.nhfield:
        parts += [model.geom_rbound]
    digest = hashlib.sha256(repr([p for p in parts if not isinstance(p, np.ndarray)]).encode())
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(part.tobytes())
    return digest.digest()


@dataclasses.dataclass(frozen=True)
class _Keyed:
    """Lets a cache look a model up by its fingerprint."""

    fingerprint: bytes
    model: list[mujoco.MjModel] = dataclasses.field(compare=False)  # emptied once it is used
    x64: bool = dataclasses.field(default_factory=lambda: jnp.result_type(float) == np.float64)


@functools.lru_cache(maxsize=32)
def _template(keyed: _Keyed) -> tuple[Structure, list[Callable[[mujoco.MjModel], Numbers]]]:
    """The structure, and for each of its parameters a function that reads it from a model."""
    try:
        with jax.ensure_compile_time_eval():
            model = mjx.put_model(keyed.model.pop(), default_device(), impl="jax")
    except NotImplementedError as error:
        raise refusal(str(error).rstrip(".")) from None
    leaves, structure = jax.tree.flatten_with_path(_reduced(model))
    return structure, [_reader(path, np.asarray(leaf)) for path, leaf in leaves]


def _reader(path: Any, example: Numbers) -> Callable[[mujoco.MjModel], Numbers]:
    names = [key.name for key in path if getattr(key, "name", "_impl") != "_impl"]
    if "mesh_convex" in names:  # built from the mesh, which is part of the structure
        return lambda model: example
    get = operator.attrgetter(".".join(names) or "eq_active0")
    shape, dtype = example.shape, example.dtype
    return lambda model: np.array(get(model), dtype).reshape(shape)


def _large_and_equal(values: Sequence[Numbers]) -> bool:
    first = values[0]
    if first.size <= _LARGE or any(isinstance(x, jax.core.Tracer) for x in values):
        return False
    return all(x is first or np.array_equal(x, first) for x in values)


def _stack(values: Sequence[Numbers]) -> Numbers:
    traced = any(isinstance(x, jax.core.Tracer) for x in values)
    return jnp.stack(values) if traced else np.array(values)


def _as_real(value: Numbers) -> Numbers:
    """An mjx.Model may have been put in another precision than the program now has."""
    real = jnp.result_type(float)
    return value.astype(real) if value.dtype.kind == "f" and value.dtype != real else value

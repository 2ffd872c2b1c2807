"""What `mjx_gradients` assumes of MJX's private modules. Run this before raising the cap."""

import importlib.metadata
import inspect
import tomllib
from pathlib import Path

import jax
import mujoco
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from maqac_envs.physics.mjx_internals import math, mjx, passive, solver
from maqac_rollout.open_loop import mjx_gradients

SWAPS = [
    (solver, "solve", mjx_gradients, "_solve"),
    (math, "quat_integrate", mjx_gradients, "_quat_integrate"),
    (math, "quat_to_axis_angle", mjx_gradients, "_quat_to_axis_angle"),
    (passive, "tendon_force", mjx_gradients, "_tendon_force"),
]
MODEL = """
<mujoco>
  <worldbody>
    <body><joint type="ball" stiffness="1"/><geom size=".1" contype="0"/></body>
    <body><joint name="j" type="slide" range="-1 1"/><geom size=".1" contype="0"/></body>
  </worldbody>
  <tendon><fixed stiffness="1"><joint joint="j" coef="1"/></fixed></tendon>
</mujoco>
"""


def installed():
    return [getattr(module, name) for module, name, _, _ in SWAPS]


def test_the_project_admits_no_later_minor_release_than_the_one_under_test():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (wanted,) = (x for x in map(Requirement, project["dependencies"]) if x.name == "mujoco-mjx")
    version = Version(importlib.metadata.version("mujoco-mjx"))
    assert version in wanted.specifier
    assert f"{version.major}.{version.minor + 1}" not in wanted.specifier


def test_a_step_finds_every_stand_in_and_gives_it_all_of_its_arguments(monkeypatch):
    called = set()

    def spy(name, function):
        return lambda *arguments: called.add(name) or function(*arguments)

    for original, (_, name, owner, ours) in zip(installed(), SWAPS, strict=True):
        stand_in = getattr(owner, ours)
        counts = {len(inspect.signature(x).parameters) for x in (original, stand_in)}
        assert len(counts) == 1, name
        monkeypatch.setattr(owner, ours, spy(name, stand_in))
    model = mujoco.MjModel.from_xml_string(MODEL)
    with mjx_gradients.exact_derivatives():
        jax.eval_shape(lambda: mjx.step(mjx.put_model(model), mjx.make_data(model)))
    assert called == {name for _, name, _, _ in SWAPS}


def test_mjx_gets_its_own_functions_back_even_after_an_error():
    before = installed()
    with pytest.raises(ZeroDivisionError), mjx_gradients.exact_derivatives():
        assert not set(installed()) & set(before)
        raise ZeroDivisionError
    assert installed() == before
    assert all(function.__module__.startswith("mujoco.mjx") for function in before)

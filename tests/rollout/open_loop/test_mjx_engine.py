"""MJX against `mujoco.rollout`. Tests share shapes where they can, and so compilations."""

import copy

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac_envs.physics.mjx_internals import mjx
from maqac_rollout.open_loop import Rollout, mjx_engine, mjx_models, rollout
from tests.rollout.open_loop import models
from tests.rollout.open_loop.models import USER, assert_close, oracle, pendulum, random_states
from tests.rollout.open_loop.strategies import calls, specs

SCENES = models.scenes()
TOLERANCE = 1e-6  # under x64, as docs/rollouts.md states


@settings(max_examples=25)
@given(calls(SCENES, nbatch=st.just(3), nstep=st.just(20), spec=st.just(USER)))
def test_any_shapes_agree_with_mujoco(call):
    # Whatever the arrays' shapes, these sizes make it one compilation.
    call |= {"model": SCENES, "nstep": 20}
    call.setdefault("control", models.default_state(SCENES[0], USER))
    with jax.enable_x64(True):
        assert_close(rollout(**call, engine="mjx"), oracle(**call), TOLERANCE)


@pytest.mark.slow
@settings(max_examples=6)
@given(calls(SCENES, nbatch=st.integers(2, 4), nstep=st.integers(2, 20), spec=specs))
def test_any_call_agrees_with_mujoco(call):
    with jax.enable_x64(True):
        assert_close(rollout(**call, engine="mjx"), oracle(**call), TOLERANCE)


@pytest.mark.slow
def test_float32_agrees_with_mujoco_and_defaults_are_those_of_each_model(rng):
    state = random_states(rng, SCENES[0])
    actual = rollout(SCENES, state, nstep=20, engine="mjx")
    assert actual[0].dtype == np.float32
    assert_close(actual, oracle(SCENES, state, nstep=20), 1e-3)


@pytest.mark.parametrize(
    "flag",
    [
        "",
        pytest.param('<flag autoreset="disable" clampctrl="disable"/>', marks=pytest.mark.slow),
    ],
)
def test_a_diverged_rollout_freezes_as_in_mujoco(flag):
    model = pendulum(flag=flag)
    actual = rollout(model, *models.diverging_inputs(), engine="mjx")
    expected = oracle(model, *models.diverging_inputs())
    if flag:  # without a restart, the rows of a rollout with NaN are garbage except for the time
        np.testing.assert_allclose(actual[0][..., 0], expected[0][..., 0], rtol=1e-6)
        actual, expected = (
            [x[np.array([0, 1, 5, 6, 7, 8])] for x in y] for y in (actual, expected)
        )
    assert_close(actual, expected, 1e-5)


def test_edits_chunks_and_other_forms_of_the_model_compile_nothing(compilations):
    model, inputs = pendulum(), models.diverging_inputs()
    before = rollout(model, *inputs, engine="mjx")
    kept, on_device = Rollout(model, engine="mjx"), mjx.put_model(model)
    rollout(on_device, *inputs)  # once more, since put_model ties its arrays to a device
    compilations.clear()

    model.opt.gravity[2], model.opt.timestep, model.body_mass[1] = -3, 0.02, 2
    assert_close(rollout(model, *inputs, engine="mjx"), oracle(model, *inputs), 1e-5)
    other = pendulum(size=0.08, length=0.2, mass=3)
    assert_close(rollout(other, *inputs, engine="mjx"), oracle(other, *inputs), 1e-5)
    for chunk_size in (1, 4):
        assert_close(kept.rollout(*inputs, chunk_size=chunk_size), before, 0)
    assert_close(kept.rollout(*inputs, nstep=5, skip_checks=True), before, 0)
    assert_close(rollout(on_device, *inputs), before, 0)
    assert not compilations


@pytest.mark.slow
def test_models_of_different_structure_under_jit_vmap_and_scan(rng, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # MJX by "auto", side by side
    variants = [pendulum(mass=mass) for mass in (1, 2, 3)]
    variants.insert(1, pendulum(option='integrator="implicitfast"', joint='frictionloss=".2"'))
    states, control = random_states(rng, variants[0], 2, 4), rng.normal(size=(2, 3, 2))

    def advance(state, control):
        state, _ = rollout(variants, state, control, chunk_size=2)
        return state[:, -1], None

    actual = jax.jit(jax.vmap(lambda state: jax.lax.scan(advance, state, control)[0]))(states)
    expected = [oracle(variants, state, control.reshape(6, 2))[0][:, -1] for state in states]
    assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_chunks_of_any_width_give_every_row(width):
    rows = jnp.arange(10).reshape(5, 2)
    actual = mjx_engine.map_in_chunks(lambda x: (x[1].sum(), x[1][:0]), (None, rows), width)
    assert actual[0].tolist() == [1, 5, 9, 13, 17]
    assert actual[1].shape == (5, 0)


def test_reading_a_model_directly_equals_put_model_after_any_edit():
    """Fails if MJX starts to derive a constant from a field that the fingerprint lacks."""
    original = models.rigging()
    names = [field.name for field in mjx.Model.fields() if field.type is jax.Array]
    names += ["opt.viscosity", "opt.wind", "opt.timestep", "opt.iterations", "eq_active0"]
    mjx_models.prepare([original])
    for name in names:
        model = copy.copy(original)
        owner, field = (model.opt, name[4:]) if name.startswith("opt.") else (model, name)
        if name == "_sizes" or not np.size(value := getattr(owner, field)):
            continue
        setattr(owner, field, ~value if np.result_type(value) == np.bool_ else value + 1)
        try:
            (expected,) = mjx_models.prepare([mjx.put_model(model)])
        except (NotImplementedError, ValueError):
            with pytest.raises(ValueError, match="MJX cannot run"):
                mjx_models.prepare([model])
            continue
        (actual,) = mjx_models.prepare([model])
        assert actual.structure == expected.structure, name
        assert all(map(np.array_equal, actual.shared, expected.shared)), name


def sensing(sensor, *, geom="sphere", camera=""):
    return mujoco.MjModel.from_xml_string(f"""
<mujoco>
  <worldbody>
    <geom type="{geom}" size=".1 .1" pos="0 0 1" contype="0" conaffinity="0"/>
    <camera name="eye" resolution="2 2" pos=".3 0 1" {camera}/>
    <body><joint/><geom size=".1"/><site name="site"/></body>
  </worldbody>
  <sensor>{sensor}</sensor>
</mujoco>""")


RANGE, PROJECTION = '<rangefinder site="site"/>', '<camprojection site="site" camera="eye"/>'


def test_rays_and_projections_in_a_model_without_materials():
    model = sensing(RANGE + PROJECTION)
    state = models.default_state(model)
    assert_close(rollout(model, state, engine="mjx"), oracle(model, state), 1e-5)


def test_implicitfast_with_clamped_forces_and_controls(rng, x64):
    model = mujoco.MjModel.from_xml_string("""
<mujoco>
  <option integrator="implicitfast"/>
  <worldbody><body><joint name="hinge"/><geom size=".05"/></body></worldbody>
  <actuator>
    <position joint="hinge" kp="1" kv=".1" forcerange="-.5 .5"/>
    <damper joint="hinge" kv=".1" ctrlrange="0 1"/>
  </actuator>
</mujoco>""")
    state, control = models.default_state(model), rng.normal(size=(20, 2))
    assert_close(rollout(model, state, control, engine="mjx"), oracle(model, state, control), 1e-9)


@pytest.mark.parametrize(
    ("model", "feature"),
    [
        (sensing(RANGE, geom="cylinder"), "rangefinders that see cylinders"),
        (sensing('<rangefinder site="site" data="dist point"/>'), "rangefinders other than"),
        (sensing('<rangefinder camera="eye"/>'), "rangefinders other than"),
        (sensing(PROJECTION, camera='distortion=".3"'), "pinhole"),
        (pendulum(option='integrator="discrete"'), "discrete integrator"),
        (pendulum(option='solver="PGS"'), "PGS"),
        (pendulum(option='integrator="implicit"'), "IMPLICIT"),
        (pendulum(option='noslip_iterations="2"'), "noslip"),
        (pendulum(motor='delay=".02" nsample="3"'), "delay"),
        (pendulum(joint='stiffness="1 2 3"'), "polynomial stiffness"),
        (pendulum(flag='<flag sleep="enable"/>'), "sleep"),
    ],
)
def test_a_model_beyond_mjx_is_refused_with_the_feature_named(model, feature):
    with pytest.raises(ValueError, match=f'MJX cannot run .*{feature}.*engine="c"'):
        rollout(model, models.default_state(model), engine="mjx")


def test_the_c_engine_refuses_an_mjx_model():
    with pytest.raises(ValueError, match='needs engine="mjx"'):
        Rollout(mjx.put_model(pendulum()), engine="c")

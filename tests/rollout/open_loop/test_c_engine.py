"""The C engine against `mujoco.rollout`."""

import concurrent.futures
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac_rollout.open_loop import Rollout, rollout
from tests.rollout.open_loop import models
from tests.rollout.open_loop.models import (
    CTRL,
    USER,
    assert_close,
    oracle,
    pendulum,
    random_controls,
    random_states,
)
from tests.rollout.open_loop.strategies import calls

SCENES = models.scenes()
CALLS = calls(SCENES, nbatch=st.integers(1, 5), nstep=st.integers(1, 6))


@settings(max_examples=150)
@given(CALLS)
def test_any_call_equals_mujoco(call):
    with jax.enable_x64(True):
        assert_close(rollout(**call, engine="c"), oracle(**call), 1e-12)


@settings(max_examples=20)
@given(CALLS, st.sets(st.sampled_from(["initial_state", "control", "initial_warmstart"])))
def test_any_call_equals_mujoco_under_jit(call, constant):
    traced = {k: v for k, v in call.items() if isinstance(v, np.ndarray) and k not in constant}
    with jax.enable_x64(True):
        actual = jax.jit(lambda traced: rollout(**call | traced, engine="c"))(traced)
    assert_close(actual, oracle(**call), 1e-12)


def test_a_float32_program_rounds_only_the_results(rng):
    model = SCENES[0]
    state, control = random_states(rng, model, 5), random_controls(rng, model, CTRL, 5, 50)
    for chunk_size in (None, 1, 2):
        actual = rollout(model, state, control, chunk_size=chunk_size)
        assert all(isinstance(x, jax.Array) and x.dtype == np.float32 for x in actual)
        assert_close(actual, [x.astype(np.float32) for x in oracle(model, state, control)], 0)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function])
def test_nested_vmaps_over_different_arguments(rng, wrap, double):
    states = random_states(rng, SCENES[0], 2).astype(np.float32)
    controls = random_controls(rng, SCENES[0], CTRL, 4, 3, 5).astype(np.float32)
    warmstart = rng.normal(size=(3, SCENES[0].nv))

    def one(state, control):
        return rollout(SCENES, state, control, initial_warmstart=warmstart, chunk_size=5)

    with jax.enable_x64(double):
        actual = wrap(jax.vmap(jax.vmap(one, (None, 0)), (0, None)))(states, controls)
    for i, j in np.ndindex(2, 4):
        expected = oracle(SCENES, states[i], controls[j], initial_warmstart=warmstart)
        assert_close([np.asarray(x)[i, j] for x in actual], expected, 1e-12 if double else 1e-7)


def test_a_scan_of_short_rollouts_equals_a_long_one(rng, x64):
    model = pendulum()
    state, control = random_states(rng, model), random_controls(rng, model, CTRL, 4, 3)

    def advance(state, control):
        states, _ = rollout(model, state, control)
        return states[0, -1], states[0]

    _, states = jax.lax.scan(advance, state, control)
    expected, _ = oracle(model, state, control.reshape(12, -1))
    assert_close([states.reshape(1, 12, -1)], [expected], 1e-12)


@pytest.mark.parametrize("flag", ["", '<flag autoreset="disable"/>', '<flag clampctrl="disable"/>'])
def test_a_diverged_rollout_freezes_as_in_mujoco_but_quietly(flag, x64, capfd):
    model = pendulum(flag=flag)
    actual = rollout(model, *models.diverging_inputs(), chunk_size=4)
    assert capfd.readouterr() == ("", "")
    assert not list(Path().iterdir())
    assert_close(actual, oracle(model, *models.diverging_inputs()), 0)
    time = np.asarray(actual[0])[..., 0]
    assert (np.diff(time[0]) > 0).all()
    assert (np.diff(time[2:6])[:, -1] == 0).all()


def test_an_edit_takes_effect_and_compiles_nothing(rng, x64, compilations):
    model = pendulum()
    states = random_states(rng, model, 2)
    mapped = jax.vmap(lambda state: rollout(model, state, nstep=4))
    rollout(model, states, nstep=4), mapped(states)
    compilations.clear()
    model.opt.gravity[2] = -1
    expected = oracle(model, states, nstep=4)
    assert_close(rollout(model, states, nstep=4), expected, 0)
    assert_close(mapped(states), [x[:, None] for x in expected], 0)
    assert not compilations


def test_a_jitted_function_and_a_rollout_object_keep_the_model_they_saw(rng, x64):
    model = pendulum()
    state = random_states(rng, model)
    expected = oracle(model, state, nstep=4)
    jitted, kept = jax.jit(lambda state: rollout(model, state, nstep=4)), Rollout(model)
    jitted(state)
    model.opt.gravity[2] = -1
    assert_close(jitted(state), expected, 0)
    assert_close(kept.rollout(state, nstep=4), expected, 0)


@pytest.mark.parametrize("nthread", [None, 0, 3])
def test_a_rollout_object_works_until_it_is_closed(rng, x64, nthread):
    state, control = random_states(rng, SCENES[0]), random_controls(rng, SCENES[0], USER, 3, 4)
    expected = oracle(SCENES, state, control, control_spec=USER)
    with Rollout(SCENES, engine="c", nthread=nthread) as kept:
        for _ in range(2):
            assert_close(kept.rollout(state, control, control_spec=USER), expected, 0)
    kept.close()
    with pytest.raises(RuntimeError, match="after close"):
        kept.rollout(state)


def test_a_rollout_object_holds_its_threads_until_it_is_closed(rng):
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    states = random_states(rng, SCENES[0], 8)
    rollout(SCENES[0], states)  # JAX starts threads of its own
    before = threads()
    with Rollout(SCENES[0], nthread=4) as kept:
        kept.rollout(states)
        started = threads() - before
        kept.rollout(states)
        assert threads() - before == started
    assert len(started) == 3  # the caller is the fourth
    assert len(started & threads()) < 3


def test_python_threads_can_share_the_function(rng):
    states = random_states(rng, SCENES[0], 12, 4)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda state: rollout(SCENES[0], state, nstep=30), states))
    for state, result in zip(states, results, strict=True):
        assert_close(result, oracle(SCENES[0], state, nstep=30), 1e-7)


@pytest.mark.parametrize(
    "model",
    [
        pendulum(motor='delay=".02" nsample="3"'),
        pendulum(flag='<flag sleep="enable"/>'),
        pendulum(option='solver="PGS" noslip_iterations="2"', joint='frictionloss=".1"'),
        mujoco.MjModel.from_xml_string("<mujoco/>"),
    ],
    ids=["history", "sleep", "noslip", "empty"],
)
def test_models_beyond_mjx(model, rng, x64):
    state, control = models.default_state(model), random_controls(rng, model, CTRL, 3, 8)
    actual = jax.jit(lambda *given: rollout(model, *given, chunk_size=2))(state, control)
    assert_close(actual, oracle(model, state, control), 0)


def test_a_gradient_is_refused_with_the_engine_that_has_one(rng):
    model = pendulum()
    state = jnp.asarray(random_states(rng, model, 2))

    def total(state):
        return rollout(model, state)[0].sum()

    for differentiate in (jax.grad(total), jax.jacfwd(jax.jit(total))):
        with pytest.raises(ValueError, match='no gradients: pass engine="mjx"'):
            jax.vmap(differentiate)(state)
    stopped = jax.grad(lambda x: x.sum() * total(jax.lax.stop_gradient(x)))(state)
    np.testing.assert_allclose(stopped, total(state))


def test_a_donated_result_lends_its_memory_to_the_next(rng):
    model = pendulum()
    state = random_states(rng, model, 8)
    again = jax.jit(
        lambda old, state: rollout(model, state, nstep=5), donate_argnums=0, keep_unused=True
    )
    first = again(None, state)
    address = first[0].unsafe_buffer_pointer()
    second = again(first, 2 * state)
    assert second[0].unsafe_buffer_pointer() == address
    assert_close(second, oracle(model, 2 * state, nstep=5), 1e-5)


def test_the_c_engine_loads_no_mjx_and_prints_nothing(python):
    program = """
import sys, mujoco, maqac.rollout
from maqac_rollout.open_loop import rollout
rollout(mujoco.MjModel.from_xml_string("<mujoco/>"), 0.0, engine="c")
assert "mujoco.mjx" not in sys.modules
"""
    assert python("-c", program) == ""

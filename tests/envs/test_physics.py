import concurrent.futures

import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from maqac_envs.mujoco.gymnasium_robot import gymnasium_model
from maqac_envs.physics import c_engine, make_physics, resolve_engine
from tests.probes import lane

MODEL = gymnasium_model("half_cheetah.xml")
INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION

# A filtered actuator, so that the state is more than qpos and qvel.
PENDULUM = mujoco.MjModel.from_xml_string("""
<mujoco>
  <worldbody>
    <body><joint name="hinge" axis="0 1 0"/><geom size="0.1" pos="0.3 0 0"/></body>
  </worldbody>
  <actuator><general joint="hinge" dyntype="filter" dynprm="0.05"/></actuator>
</mujoco>""")


def random_inputs(seed, steps, model=MODEL, lanes=()):
    rng = np.random.default_rng(seed)
    qpos, qvel = rng.uniform(-0.1, 0.1, (2, *lanes, model.nq))
    return qpos, qvel, rng.uniform(-1, 1, (*lanes, steps, model.nu)).astype(np.float32)


def plain_mujoco(model, qpos, qvel, controls):
    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    rows = np.zeros((len(controls), mujoco.mj_stateSize(model, INTEGRATION)))
    for row, ctrl in zip(rows, controls, strict=True):
        data.ctrl = ctrl
        mujoco.mj_step(model, data, nstep=5)
        mujoco.mj_getState(model, data, row, INTEGRATION)
    return rows


def unroll(physics, state, controls):
    return jax.lax.scan(lambda state, ctrl: (physics.step(state, ctrl),) * 2, state, controls)[1]


def batched(physics):
    return jax.vmap(lambda qpos, qvel, ctrl: unroll(physics, physics.reset(qpos, qvel), ctrl))


def test_c_engine_equals_plain_mujoco_bit_for_bit():
    physics = make_physics(MODEL, substeps=5, engine="c")
    for seed in range(2):  # the second start meets a Batch with a stale warm start
        qpos, qvel, controls = random_inputs(seed, 300)
        states = unroll(physics, physics.reset(qpos, qvel), controls)
        expected = plain_mujoco(MODEL, qpos, qvel, controls)
        np.testing.assert_array_equal(np.asarray(states.internal).view(np.float64), expected)
        np.testing.assert_array_equal(states.qpos, expected[:, 1:10].astype(np.float32))


def test_c_engine_keeps_float64_under_x64():
    qpos, qvel, controls = random_inputs(0, 20)
    controls = controls.astype(np.float64) / 3
    with jax.enable_x64():
        physics = make_physics(MODEL, substeps=5, engine="c")
        states = jax.jit(batched(physics))(qpos[None], qvel[None], controls[None])
        found = np.asarray(states.qpos)[0]
    np.testing.assert_array_equal(found, plain_mujoco(MODEL, qpos, qvel, controls)[:, 1:10])


def test_nested_vmap_makes_one_host_call_per_step(monkeypatch):
    sizes, step = [], c_engine.Batch.step
    monkeypatch.setattr(
        c_engine.Batch, "step", lambda self, **kw: sizes.append(self.nsim) or step(self, **kw)
    )
    physics = make_physics(MODEL, substeps=5, engine="c")
    jax.block_until_ready(jax.jit(jax.vmap(batched(physics)))(*random_inputs(0, 4, lanes=(2, 3))))
    assert sizes == [6] * 4


@pytest.mark.parametrize("engine", ["c", "mjx"])
def test_jit_nested_vmap_and_scan_follow_plain_mujoco(engine):
    physics = make_physics(PENDULUM, substeps=5, engine=engine)
    inputs = jax.tree.map(np.float32, random_inputs(1, 30, PENDULUM, lanes=(2, 3)))
    states = jax.jit(jax.vmap(batched(physics)))(*inputs)
    for index in np.ndindex(2, 3):
        expected = plain_mujoco(PENDULUM, *lane(inputs, index))
        np.testing.assert_allclose(states.qpos[index], expected[:, 1:2], atol=1e-5)
        np.testing.assert_allclose(states.qvel[index], expected[:, 2:3], atol=1e-5)


def test_concurrent_callers_do_not_share_a_batch():
    physics = make_physics(MODEL, substeps=5, engine="c")
    run = jax.jit(batched(physics))
    inputs = [random_inputs(seed, 50, lanes=(8,)) for seed in range(4)]
    alone = [run(*x).internal for x in inputs]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda x: np.asarray(run(*x).internal), inputs))
    np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize("engine", ["c", "mjx"])
def test_a_diverged_step_is_flagged_undone_and_quiet(engine, capfd, tmp_path):
    physics = make_physics(PENDULUM, substeps=5, engine=engine)
    qvel = jnp.array([[0.0], [1e11], [0.0], [0.0]])
    ctrl = jnp.array([[1.0], [0.0], [jnp.nan], [1.0]])
    before = jax.vmap(physics.reset)(jnp.zeros((4, 1)), qvel)
    after = jax.vmap(physics.step)(before, ctrl)
    assert after.diverged.tolist() == [False, True, True, False]
    chex.assert_trees_all_equal(
        lane(after, slice(1, 3)), lane(before.replace(diverged=after.diverged), slice(1, 3))
    )
    assert after.qvel[0] == after.qvel[3] != 0
    assert not jax.vmap(physics.step)(lane(after, jnp.zeros(4, int)), ctrl * 0).diverged[1]
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_displacement_is_exact_far_from_the_origin():
    physics = make_physics(MODEL, substeps=5, engine="c")
    qpos, qvel, controls = random_inputs(0, 1)
    qpos[0] = 5000
    state = physics.step(physics.reset(qpos, qvel), controls[0])
    expected = plain_mujoco(MODEL, qpos, qvel, controls)[0, 1:10] - qpos
    np.testing.assert_allclose(state.displacement, expected, rtol=1e-6)


def test_mjx_stays_on_the_device_at_full_precision():
    physics = make_physics(PENDULUM, substeps=1, engine="mjx")
    state = physics.reset(jnp.zeros(1), jnp.zeros(1))
    program = jax.jit(physics.step).lower(state, jnp.zeros(1)).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in program


@pytest.mark.parametrize(("backend", "engine"), [("cpu", "c"), ("gpu", "mjx"), ("tpu", "mjx")])
def test_auto_follows_the_device(monkeypatch, backend, engine):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert resolve_engine("auto") == engine

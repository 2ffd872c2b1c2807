"""How processes find each other, and the engines on a process that is not the first."""

import importlib.util
import os

import jax
import pytest

from maqac.runs.execution import hosts
from tests.runs.test_processes import CPU, free_port

CLUSTERS = ("SLURM_", "OMPI_", "TPU_", "MEGASCALE_", "KUBERNETES_", "JAX_COORDINATOR_")
DEVICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS", "JAX_PLATFORMS")
# The second of four tasks on the second node.
TASK = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NODELIST": "127.0.0.1",
    "SLURM_NTASKS": "8",
    "SLURM_PROCID": "5",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "1",
    "SLURM_STEP_TASKS_PER_NODE": "4(x2)",
}
ALONE = {"SLURM_STEP_TASKS_PER_NODE": "7,1", "SLURM_LOCALID": "0"}
SLICE = {"TPU_WORKER_ID": "1", "TPU_WORKER_HOSTNAMES": "127.0.0.1,127.0.0.2"}


@pytest.fixture
def environment(monkeypatch):
    """Sets variables, on a machine that is in no cluster."""
    for name in [name for name in os.environ if name.startswith((*CLUSTERS, *DEVICES))]:
        monkeypatch.delenv(name)

    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_all


@pytest.fixture
def joined(monkeypatch, environment):
    """What `join` asks of JAX in an environment."""

    def join(variables, *flags):
        asked = {}
        monkeypatch.setattr(jax.distributed, "initialize", lambda *x, **y: asked.update(y, flags=x))
        environment(variables)
        hosts.join(*flags or (None, None, None))
        return asked

    return join


def gpus(count):
    return {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(count)))}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (gpus(4), [1]),
        (gpus(8), [2, 3]),
        ({"ROCR_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7"}, [2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "3", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        (gpus(1), [0]),
        (gpus(4) | {"SLURM_GPUS_PER_TASK": "h100:4"}, [0, 1, 2, 3]),
        (gpus(4) | {"SLURM_GPUS_ON_NODE": "16"}, [0, 1, 2, 3]),
        (gpus(4) | {"SLURM_GPUS_PER_TASK": "1", "SLURM_GPUS_ON_NODE": "4"}, [1]),  # not bound
        (gpus(4) | ALONE, [0, 1, 2, 3]),
        (ALONE, []),
        ({}, [1]),
        (gpus(4) | {"SLURM_STEP_TASKS_PER_NODE": ""}, [1]),
        (gpus(4) | {"JAX_LOCAL_DEVICE_IDS": "3"}, None),
        (gpus(4) | {"OMPI_MCA_orte_hnp_uri": "4096.0;tcp://127.0.0.1:1"}, None),
    ],
)
def test_a_slurm_task_takes_its_own_gpus(joined, variables, expected):
    asked = joined(TASK | variables)
    assert (asked["local_device_ids"], asked["cluster_detection_method"]) == (expected, None)


@pytest.mark.parametrize(("processes", "process_id", "expected"), [(2, 1, None), (8, 5, [1])])
def test_flags_overrule_slurm(joined, processes, process_id, expected):
    assert joined(TASK | gpus(4), "localhost:9", processes, process_id) == {
        "flags": ("localhost:9", processes, process_id),
        "cluster_detection_method": "deactivate",
        "local_device_ids": expected,
        "coordinator_bind_address": "localhost:9",
    }


@pytest.mark.parametrize("variables", [{}, SLICE])
def test_other_clusters_are_left_to_jax(joined, variables):
    asked = joined(variables)
    assert asked.pop("flags") == (None, None, None)
    assert set(asked.values()) == {None}


def test_without_a_cluster_the_flags_are_named(monkeypatch, environment):
    def refuse(*flags, **options):
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", refuse)
    with pytest.raises(ValueError, match=r"needs --coordinator, .* should be defined"):
        hosts.join(None, None, None)


@pytest.mark.parametrize(
    ("variables", "has_libtpu", "expected"),
    [
        (SLICE, True, True),
        (SLICE | {"JAX_PLATFORMS": "tpu,cpu"}, True, True),
        (SLICE | {"TPU_WORKER_HOSTNAMES": "localhost", "MEGASCALE_NUM_SLICES": "2"}, True, True),
        (SLICE | {"TPU_WORKER_HOSTNAMES": "localhost"}, True, False),
        (SLICE | {"TPU_PROCESS_ADDRESSES": "localhost:8476"}, True, False),
        (SLICE | {"TPU_PROCESS_BOUNDS": "1,1,1"}, True, False),
        (SLICE | {"JAX_PLATFORMS": "cpu"}, True, False),
        (SLICE, False, False),
        ({"TPU_ML_PLATFORM": "JAX"}, True, True),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_PROCESS_BOUNDS": "1,1,1"}, True, False),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_SKIP_MDS_QUERY": "1"}, True, False),
        ({}, True, False),
        (TASK, True, False),  # its tasks may be separate runs
    ],
)
def test_only_a_tpu_slice_joins_unasked(monkeypatch, environment, variables, has_libtpu, expected):
    environment(variables)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: has_libtpu or None)
    assert hosts.is_expected() == expected


@pytest.fixture
def second_of_two(monkeypatch):
    def leave(status):
        raise SystemExit(status)

    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    monkeypatch.setattr(os, "_exit", leave)


@pytest.mark.parametrize("kind", [jax.errors.JaxRuntimeError, ValueError])
def test_a_failure_of_xla_is_reported_whole(second_of_two, capsys, kind):
    message = f"INTERNAL: NCCL operation failed: {'detail ' * 50}\nout of memory"
    with pytest.raises(SystemExit, match="1"), hosts.leaving_if_one_is_lost():
        raise kind(message)
    printed = capsys.readouterr().err
    assert f"process 1 failed: {message}\n" in printed
    assert "lost" not in printed


def test_a_mistake_that_mentions_a_transport_is_still_a_mistake(second_of_two):
    with pytest.raises(ValueError, match="exists"), hosts.leaving_if_one_is_lost():
        raise ValueError("runs/nccl-or-gloo exists")


ENGINE = """
import functools, sys
import jax, jax.numpy as jnp, mujoco, numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from maqac.runs.execution import hosts

hosts.join(None, None, None)
assert jax.config.read("jax_cuda_visible_devices") == "all"  # as a node's only task

from maqac import rollout
from maqac_envs.physics import make_physics

model = mujoco.MjModel.from_xml_string('''
<mujoco>
  <worldbody><body><joint name="j" axis="0 1 0"/><geom size=".1" pos=".3 0 0"/></body></worldbody>
  <actuator><motor joint="j"/></actuator>
</mujoco>''')
data = mujoco.MjData(model)
expected = []
for ctrl in range(4):
    mujoco.mj_resetData(model, data)
    data.ctrl = ctrl
    mujoco.mj_step(model, data, nstep=2)
    expected.append(data.qvel[0])

def in_env(engine):
    physics = make_physics(model, substeps=2, engine=engine)
    return lambda ctrl: physics.step(physics.reset(np.zeros(1), np.zeros(1)), ctrl[None]).qvel[0]

def open_loop(engine):
    run = functools.partial(rollout.rollout, model, np.zeros(3), nstep=2, engine=engine)
    return lambda ctrl: run(ctrl[None])[0][0, -1, 2]

mesh, rows = Mesh(np.array(jax.devices()), ("all",)), PartitionSpec("all")
controls = jax.device_put(np.arange(4, dtype=np.float32), NamedSharding(mesh, rows))
engine, other = sys.argv[1], jax.local_devices()[1]
if engine == "warp":
    import warp
    warp.config.optimization_level = 0  # as in `test_warp.py`, whose kernels it shares
for speed in [in_env(engine)] + ([] if engine == "warp" else [open_loop(engine)]):
    with jax.default_device(other):
        alone = speed(jnp.float32(3))
    assert alone.devices() == {other}, alone.devices()
    np.testing.assert_allclose(alone, expected[3], rtol=1e-5)

    each = jax.shard_map(jax.vmap(speed), mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    speeds = multihost_utils.process_allgather(jax.jit(each)(controls), tiled=True)
    np.testing.assert_allclose(speeds, expected, rtol=1e-5)
print("process", jax.process_index(), "agrees")
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["c", "mjx", "warp"])
def test_envs_and_rollouts_run_on_every_device_of_two_processes(python, environment, engine):
    port = free_port()
    slurm = TASK | {
        "JAX_COORDINATOR_PORT": str(port),
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        "JAX_NUM_CPU_DEVICES": "2",
        "SLURM_NTASKS": "2",
        "SLURM_LOCALID": "0",
        "SLURM_STEP_TASKS_PER_NODE": "1(x2)",
    }
    processes = [
        python("-c", ENGINE, engine, wait=False, **CPU | slurm | own)
        for own in ({"SLURM_PROCID": index, "SLURM_NODEID": index} for index in "01")
    ]
    try:
        for index in (1, 0):  # the second is the likelier to fail, and the first would wait for it
            output, errors = processes[index].communicate(timeout=600)
            assert f"process {index} agrees" in output, errors
    finally:
        for process in processes:
            process.kill()
            process.communicate()

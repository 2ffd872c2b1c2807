"""Check a physics engine against plain C MuJoCo, and time it."""

import importlib.util
import time
from collections.abc import Iterator
from typing import Any

import jax
import mujoco
import numpy as np
from jax import Array

from maqac.diagnosis.findings import Finding, finding
from maqac_envs import make
from maqac_envs.mujoco.gymnasium_robot import gymnasium_model

_TASK, _MODEL, _SUBSTEPS = "mujoco-halfcheetah", "half_cheetah.xml", 5
_HOST_LANES, _ACCELERATOR_LANES = 128, 1024
# For nine states in ten. A contact that begins within rounding of a substep's end moves the rest.
_TOLERANCE = 1e-3
_SECONDS = 2.0


def check(engine: str) -> Iterator[Finding]:
    name, backend = f"engine {engine}", jax.default_backend()
    if engine == "warp" and importlib.util.find_spec("warp") is None:
        yield finding(name, "skipped", 'it is not installed; pip install "maqac[warp]"')
        return
    if engine == "warp" and backend == "tpu":
        yield finding(name, "skipped", "it does not run on a TPU")
        return
    lanes = _HOST_LANES if backend == "cpu" or engine == "c" else _ACCELERATOR_LANES
    env: Any = make(_TASK, engine=engine)
    *inputs, expected = _reference(lanes)

    def play(steps: Array, qpos: Array, qvel: Array, ctrl: Array) -> Array:
        def step(_: Array, carry: Any) -> Any:
            return env.step(jax.random.key(0), carry[0], ctrl[None])

        timestep = jax.lax.fori_loop(0, steps, step, env.reset_to(qpos, qvel))[1]
        seen: Array = timestep.obs.global_state[0]
        return seen

    run = jax.jit(jax.vmap(play, (None, 0, 0, 0)))

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        run(steps, *inputs).block_until_ready()
        return time.perf_counter() - start

    errors = np.nan_to_num(np.abs(run(1, *inputs) - expected), nan=np.inf).max(axis=1)
    error = float(np.quantile(errors, 0.9, method="higher"))
    steps = min(max(int(_SECONDS / seconds_for(1)), 2), 1000)
    rate = lanes * steps / seconds_for(steps)
    yield finding(
        name,
        "passed" if error < _TOLERANCE else "failed",
        f"{rate:,.0f} steps/s in {lanes:,} HalfCheetahs; a step differs from plain C MuJoCo's by "
        f"{error:.1g}, and may by {_TOLERANCE:g}",
        steps_per_second=rate,
        error=error,
    )


def _reference(count: int) -> list[Any]:
    """The joints and controls of `count` steps of one flailing robot, and what each step gave."""
    model, rng = gymnasium_model(_MODEL), np.random.default_rng(0)
    data, steps = mujoco.MjData(model), []
    for _ in range(count):
        before = [
            x.astype(np.float32) for x in (data.qpos, data.qvel, rng.uniform(-1, 1, model.nu))
        ]
        data.qpos, data.qvel, data.ctrl = before
        mujoco.mj_step(model, data, _SUBSTEPS)
        steps.append([*before, np.concatenate([data.qpos[1:], data.qvel])])
    return [np.stack(column) for column in zip(*steps, strict=True)]

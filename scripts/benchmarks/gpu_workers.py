"""The timings of `gpu.py`, all of the main job with the accelerator preset."""

import contextlib
import importlib.util
import math
import signal
from typing import Any

import jax
import jax.numpy as jnp
from timing import in_turns, robot_of, serve

import maqac
from maqac.defaults.tuned import DEFAULT_ENV
from maqac.runs.execution.compilation import use_cache
from maqac.runs.execution.loop import Loop
from maqac_envs.physics import PhysicsState
from maqac_envs.physics.warp_buffers import size_buffers

_JOB: dict[str, Any] = {"engine": "mjx", "preset": "accelerator"}


def main_job(out: str, seconds: float) -> dict[str, Any]:
    """The default run, stopped `seconds` after its first update."""
    return _timed(out, seconds, minutes=10 + seconds / 60, eval_every=100_000)


def seeds_job(out: str, seeds: int, steps: int) -> dict[str, Any]:
    """`steps` for each of `seeds`, on one device and with the sizes of the default run."""
    usual = maqac.make_trainer(preset="accelerator")
    warmup = min(usual.warmup_steps, steps // 4)
    sizes = {"num_envs": usual.num_envs, "warmup_steps": warmup}
    return _timed(out, math.inf, seeds=seeds, steps=steps, devices=1, **sizes)


def _timed(out: str, seconds: float, **options: Any) -> dict[str, Any]:
    """A real run, evaluations and saves included, with its times counted from the first update.

    The points of its curve are those seconds, the return and the steps.
    """
    train, starts, loops, lines = Loop._train, [], [], []

    def timed(loop: Loop, iterations: int) -> None:
        starts.append(loop._elapsed())
        loops[:] = [loop]
        if loop.training_seconds:  # so that no chunk runs far beyond the end
            left = (seconds - (starts[-1] - starts[0])) * loop._rate() / loop.stride
            iterations = int(min(iterations, max(left, 1)))
        train(loop, iterations)
        if loop._elapsed() - starts[0] >= seconds:
            signal.raise_signal(signal.SIGINT)

    Loop._train = timed
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with contextlib.suppress(KeyboardInterrupt):
        maqac.train(out=out, callback=lines.append, progress=False, **_JOB, **options)
    return {
        "start": starts[0],
        "end": loops[0]._elapsed() - starts[0],
        "curve": [[max(x["wall_time"] - starts[0], 0), x["eval_return"], x["step"]] for x in lines],
        "seconds": loops[0].position.seconds,
    }


def collecting_rates(engine: str, seconds: float) -> dict[str, float] | None:
    """Acting, stepping, normalising and storing, against `mjx.step` under the same controls."""
    if engine == "warp" and importlib.util.find_spec("warp") is None:
        return None
    from mujoco import mjx

    env = maqac.envs.make(DEFAULT_ENV, engine=engine)
    # On a CPU, a bare `mjx.step` over a thousand envs can deadlock in LAPACK.
    sizes, steps = ({"num_envs": 32}, 2) if jax.default_backend() == "cpu" else ({}, 40)
    trainer = maqac.make_trainer(env, preset="accelerator", **sizes)
    lanes = trainer.num_envs
    start = trainer.start(jax.random.key(0))

    @jax.jit
    def collect(state: maqac.TrainState) -> maqac.TrainState:
        return jax.lax.fori_loop(0, steps, lambda _, state: trainer.collect(state), state)

    robot = robot_of(env)[0]
    parts = jax.tree.leaves(start.collector, is_leaf=lambda x: isinstance(x, PhysicsState))
    (physics,) = (part for part in parts if isinstance(part, PhysicsState))
    actions = collect(start).replay.rows.action[:, :steps].reshape(lanes, steps, -1)
    controls = jnp.repeat(actions, round(robot.dt / robot.model.opt.timestep), axis=1)

    options: dict[str, Any] = {"impl": "warp" if engine == "warp" else "jax"}
    model = mjx.put_model(robot.model, **options)
    if engine == "warp":
        room = size_buffers(robot.model)
        options |= {"naconmax": lanes * room.contacts, "njmax": room.constraints}
    blank = mjx.make_data(robot.model, **options)

    @jax.jit
    @jax.vmap
    def bare(qpos: Any, qvel: Any, controls: Any) -> Any:
        def step(data: Any, ctrl: Any) -> Any:
            return mjx.step(model, data.replace(ctrl=ctrl)), None

        with jax.default_matmul_precision("highest"):
            return jax.lax.scan(step, blank.replace(qpos=qpos, qvel=qvel), controls)[0].qpos

    rivals = {
        "maqac": lambda: collect(start),
        "bare": lambda: bare(physics.qpos, physics.qvel, controls),
    }
    return {name: rate * lanes * steps for name, rate in in_turns(rivals, seconds).items()}


if __name__ == "__main__":
    use_cache()
    serve(globals())

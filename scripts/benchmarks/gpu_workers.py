"""The timings of `gpu.py`, all of the main job with the accelerator preset."""

import contextlib
import importlib.util
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from timing import in_turns, robot_of, serve

import maqac
from maqac.runs import checkpoints
from maqac.runs.compilation import use_cache
from maqac.runs.loop import Loop
from maqac.runs.overlap import make_programs
from maqac.runs.plan import make_plan
from maqac.runs.position import Position
from maqac.tuned import DEFAULT_ENV
from maqac_envs.physics import PhysicsState
from maqac_envs.physics.warp_buffers import size_buffers

_JOB: dict[str, Any] = {"engine": "mjx", "preset": "accelerator"}


def main_job(out: str, seconds: float) -> dict[str, Any]:
    """The default run, stopped `seconds` after its first update.

    The points of its curve are the seconds since that update, the return and the steps.
    """
    train, starts, lines = Loop._train, [], []

    def timed(loop: Loop, iterations: int) -> None:
        starts.append(loop._elapsed())
        if loop.training_seconds:  # so that no chunk runs far beyond the end
            left = seconds - (starts[-1] - starts[0])
            iterations = min(iterations, max(int(left * loop._rate() / loop.stride), 1))
        train(loop, iterations)
        if loop._elapsed() - starts[0] >= seconds:
            signal.raise_signal(signal.SIGINT)

    Loop._train = timed
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with contextlib.suppress(KeyboardInterrupt):
        options = {"minutes": 10 + seconds / 60, "eval_every": 100_000, "progress": False}
        maqac.train(out=out, callback=lines.append, **_JOB, **options)
    return {
        "start": starts[0],
        "curve": [[max(x["wall_time"] - starts[0], 0), x["eval_return"], x["step"]] for x in lines],
        "seconds": Position.read(checkpoints.latest(Path(out))).seconds,
    }


def sweep_seconds(seconds: float) -> dict[int, float]:
    """Training time for a million steps of each seed, on one device and after compiling."""
    iterations = 1 if jax.default_backend() == "cpu" else 16
    plans = {n: make_plan(seeds=n, devices=1, overrides={}, **_JOB) for n in (1, 8)}

    def advancer(seeds: int) -> Callable[[], None]:
        programs = make_programs(plans[seeds])
        state = programs.start(None)
        programs.wait()

        def advance() -> None:
            nonlocal state
            state, _ = programs.advance(state, iterations)

        return advance

    rates = in_turns({seeds: advancer(seeds) for seeds in plans}, seconds)
    steps = iterations * plans[1].trainer.num_envs
    return {seeds: 1e6 / (rate * steps) for seeds, rate in rates.items()}


def collecting_rates(engine: str, seconds: float) -> dict[str, float] | None:
    """Acting, stepping, normalising and storing, against `mjx.step` under the same controls."""
    if engine == "warp" and importlib.util.find_spec("warp") is None:
        return None
    from mujoco import mjx

    env = maqac.envs.make(DEFAULT_ENV, engine=engine)
    trainer = maqac.make_trainer(env, preset="accelerator")
    lanes, steps = trainer.num_envs, 2 if jax.default_backend() == "cpu" else 40
    start = trainer._fresh(jax.random.key(0))

    @jax.jit
    def collect(state: maqac.TrainState) -> maqac.TrainState:
        return jax.lax.fori_loop(0, steps, lambda _, state: trainer._collect(state, False), state)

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

"""Film a run's policy, as a GIF or an MP4."""

import argparse
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from maqac.cli.train import integer
from maqac.policy import Policy
from maqac.runs.config import Config
from maqac.runs.loading import load
from maqac.runs.plan import require_seed
from maqac.video import require_writable, write_video
from maqac_envs import Env, TimeStep, Wrapper
from maqac_envs.rendering import Camera, find_qpos, find_robot, step_seconds
from maqac_envs.rendering.camera import require_size
from maqac_envs.types import ArrayTree
from maqac_rollout import collect

_MAX_FRAME_RATE = 25  # faster tasks lose frames, each of which takes about 0.1 s in software
_MAX_SECONDS = 600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, "(default: %(default)s)"
    add("run_dir", metavar="DIR", type=Path, help="the folder that `maqac train` wrote")
    add("--out", metavar="FILE", type=Path, help="a new .gif or .mp4 (default: DIR/policy.gif)")
    add("--size", metavar="N", type=integer, default=320, help=f"side, in pixels {default}")
    add(
        "--seconds",
        metavar="S",
        type=float,
        default=10,
        help=f"length, in real time; a new episode follows one that ends {default}",
    )
    add("--engine", metavar="E", help="physics: auto, c or mjx (default: the run's own)")
    add("--seed", metavar="K", type=integer, default=0, help=f"decides the episodes {default}")


def run(arguments: dict[str, Any], started: float) -> None:
    size, seconds, seed = (arguments[name] for name in ("size", "seconds", "seed"))
    folder = arguments["run_dir"].expanduser()
    out = (arguments["out"] or folder / "policy.gif").expanduser()
    require_seed(seed)
    require_size("size", size)
    if not 0 < seconds <= _MAX_SECONDS:
        raise ValueError(f"seconds must be above 0 and at most {_MAX_SECONDS}, not {seconds:g}")
    config = Config.read(folder)
    if config.env_id is None:
        raise ValueError(
            "this run was trained on an env of your own; in Python, get its frames from "
            'envs.to_gymnasium(env, render_mode="rgb_array")'
        )
    env = config.make_env(arguments["engine"])
    robot = find_robot(env)
    require_writable(out, size)
    camera, policy = Camera(robot, size, slack=0), load(folder)

    stride = math.ceil(round(1 / _MAX_FRAME_RATE / step_seconds(env), 6))
    frame_seconds = stride * step_seconds(env)
    count = max(round(seconds / frame_seconds), 1)
    qpos, first_qpos = _play(env, policy, seed, steps=(count - 1) * stride + 1)
    console = Console()
    shown = track(
        range(0, len(qpos), stride),
        "Drawing",
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    frames = (camera.draw(qpos[row], first_qpos[row]) for row in shown)
    write_video(out, frames, frame_seconds=frame_seconds)
    print(
        f"Wrote {out}: {count * frame_seconds:.3g} s of {env.id} at {1 / frame_seconds:.3g} "
        f"frames/s, {size} x {size}, {out.stat().st_size / 1e6:.2f} MB"
    )


def _play(env: Env, policy: Policy, seed: int, *, steps: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each [steps, nq]: the joint positions, and those with which their episode began."""

    @jax.jit
    def play(key: Array, policy: Policy) -> tuple[Array, Array]:
        timestep = collect(key, _ShowJoints(env), policy, steps=steps).timestep
        return timestep.metrics["qpos"][0], timestep.step[0]

    qpos, step = jax.device_get(play(jax.random.key(seed), policy))
    return qpos, qpos[np.arange(steps) - step]


class _ShowJoints(Wrapper):
    """Adds `qpos` to the metrics, which a collected row keeps, unlike the state."""

    def on_reset(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        return state, timestep.replace(metrics={**timestep.metrics, "qpos": find_qpos(state)})

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        return self.on_reset(*self.env.step(key, state, action))

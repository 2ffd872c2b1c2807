"""The tasks of the `continuous` measure, and its peer. The minutes are those of a Zen 5."""

import functools

from benchmarks.tasks import Task

_split = functools.partial(Task, seeds=5)
_FULL_STATE = {"agent_obsk": "full"}

TASKS = {
    "mamujoco-halfcheetah-2x3": _split(5, 12_000),
    "mamujoco-halfcheetah-6x1": _split(5, 9000),
    "mamujoco-halfcheetah-3x2": _split(5, 9000),
    "mamujoco-ant-4x2": _split(10, 4500, floor=3000),
    "mamujoco-ant-2x4": _split(10, 4500, floor=3000),
    "mamujoco-ant-2x4d": _split(10, 4500, floor=3000),
    "mamujoco-ant-8x1": _split(10, None),
    "mamujoco-walker-2x3": _split(10, 5500),
    "mamujoco-walker-6x1": _split(10, 4500),
    "mamujoco-hopper-3x1": _split(5, 3400, floor=3000),
    "mamujoco-swimmer-2x1": _split(5, 300),
    "mamujoco-swimmer-10x2": _split(5, 300),
    "mamujoco-humanoid-9-8": Task(30, 5000, _FULL_STATE),
    "mamujoco-humanoid-17x1": Task(30, 5000, _FULL_STATE),
    "mamujoco-humanoidstandup-9-8": Task(30, None, _FULL_STATE),
    "mamujoco-reacher-2x1": _split(5, None),
    "mamujoco-pusher-3p": _split(5, None),
    "mujoco-inverted-pendulum": Task(5, None),
    "mujoco-reacher": Task(5, None),
    "mujoco-pusher": Task(5, None),
    "mujoco-halfcheetah": Task(5, None),
    "mujoco-ant": Task(5, 0.8),
    "mujoco-hopper": Task(5, None),
    "mujoco-walker": Task(5, None),
}

# The tasks that have a score from 0 to 1, and what is asked of their mean. The rest have a return.
SCORED = [id for id in TASKS if id.startswith("mujoco-")]
MEAN_SCORE = Task(5, 0.9)

JUDGED = "masac"  # the learner that the targets are for; the others are baselines
PEERS = ("harl-hasac",)  # which plays the splits alone

"""Tasks by id."""

import dataclasses
from collections.abc import Callable
from typing import Any

from maqac_envs.mujoco.halfcheetah import HalfCheetah
from maqac_envs.mujoco.split import Split
from maqac_envs.physics import resolve_engine
from maqac_envs.types import Env
from maqac_envs.validation import require_known
from maqac_envs.wrappers import ActionScale, TimeLimit, Wrapper


@dataclasses.dataclass(frozen=True)
class _Entry:
    build: Callable[..., Env]  # takes `engine` and the options
    defaults: dict[str, Any]  # every option that it takes


def _mamujoco(robot_class: type[HalfCheetah], *parts: tuple[int, ...]) -> _Entry:
    def build(*, engine: str, agent_obsk: int | str) -> Env:
        robot = robot_class(engine=engine)
        scaled = ActionScale(robot, *robot.model.actuator_ctrlrange.T)
        return TimeLimit(Split(scaled, robot.anatomy, parts, agent_obsk), 1000)

    return _Entry(build, {"agent_obsk": 1})


TASKS = {
    "mamujoco-halfcheetah-2x3": _mamujoco(HalfCheetah, (0, 1, 2), (3, 4, 5)),
}


class Task(Wrapper):
    """An env that `make(task.id, **task.options)` builds again, which is how a run records it."""

    def __init__(self, env: Env, id: str, options: dict[str, Any]) -> None:
        super().__init__(env)
        self.id = id
        self.options = options

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"make({self.id!r}{options})"


def make(id: str, *, engine: str = "auto", **options: Any) -> Task:
    """Build the task called `id`.

    Args:
        id: for example "mamujoco-halfcheetah-2x3".
        engine: "c", "mjx", or "auto" for "c" on a CPU and "mjx" on an accelerator.
        **options: the task's own, such as `agent_obsk`.
    """
    require_known("env", id, TASKS)
    entry = TASKS[id]
    for name in options:
        require_known("option", name, ["engine", *entry.defaults])
    resolved = {"engine": resolve_engine(engine), **entry.defaults, **options}
    return Task(entry.build(**resolved), id, resolved)

"""Tasks by id."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from maqac_envs.adapters.jaxmarl import from_jaxmarl, make_smax
from maqac_envs.mujoco.halfcheetah import HalfCheetah
from maqac_envs.mujoco.split import Split
from maqac_envs.physics import resolve_engine
from maqac_envs.types import Env
from maqac_envs.validation import require_known
from maqac_envs.wrappers import ActionScale, TimeLimit, Wrapper


@dataclasses.dataclass(frozen=True)
class _Entry:
    build: Callable[..., Env]  # takes the options, and `engine` if it has physics
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)  # every option that it takes
    physics: bool = False


def _mamujoco(robot_class: type[HalfCheetah], *parts: tuple[int, ...]) -> _Entry:
    def build(*, engine: str, agent_obsk: int | str) -> Env:
        robot = robot_class(engine=engine)
        scaled = ActionScale(robot, *robot.model.actuator_ctrlrange.T)
        return TimeLimit(Split(scaled, robot.anatomy, parts, agent_obsk), 1000)

    return _Entry(build, {"agent_obsk": 1}, physics=True)


TASKS = {
    "mamujoco-halfcheetah-2x3": _mamujoco(HalfCheetah, (0, 1, 2), (3, 4, 5)),
    "mpe-simple-spread": _Entry(functools.partial(from_jaxmarl, "MPE_simple_spread_v3")),
    "smax-3m": _Entry(functools.partial(make_smax, "3m")),
    "smax-2s3z": _Entry(functools.partial(make_smax, "2s3z")),
    "smax-3s5z": _Entry(functools.partial(make_smax, "3s5z")),
    "smax-5m_vs_6m": _Entry(functools.partial(make_smax, "5m_vs_6m")),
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
        engine: "c", "mjx", or "auto" for "c" on a CPU and "mjx" on an accelerator. A task
            without MuJoCo physics takes only "auto".
        **options: the task's own, such as `agent_obsk`.
    """
    require_known("env", id, TASKS)
    entry = TASKS[id]
    if not entry.physics and engine != "auto":
        raise ValueError(
            f"{id} has no physics engine, so engine {engine!r} does not apply; omit it"
        )
    defaults = ({"engine": resolve_engine(engine)} if entry.physics else {}) | entry.defaults
    for name in options:
        if not defaults:
            raise ValueError(f"unknown option {name!r}; {id} takes none")
        require_known("option", name, defaults)
    resolved = defaults | options
    return Task(entry.build(**resolved), id, resolved)

"""Hand an env's large tables to a program as arguments.

Arrays that a program closes over become part of its code. The compiler then holds several copies
of them for each program, which for many traffic recordings costs hundreds of megabytes.
"""

import copy
from typing import Any, NamedTuple

from maqac.training.trainer import Trainer
from maqac_envs.tasks import is_built_in
from maqac_envs.traffic.simulation.env import Traffic
from maqac_envs.traffic.simulation.timetable import Timetable


class WithTables(NamedTuple):
    """A pytree of a trainer and, if it has any, its env's tables."""

    trainer: Trainer
    tables: Timetable | None

    @classmethod
    def of(cls, trainer: Trainer, *, devices: int) -> "WithTables":
        """With several `devices` they stay in the code, as every call would copy them to each."""
        inner = getattr(trainer.env, "env", None)
        is_apart = devices == 1 and is_built_in(trainer.env)
        return cls(trainer, inner.tables if is_apart and isinstance(inner, Traffic) else None)

    def joined(self) -> Trainer:
        """The trainer, with an env that reads these tables, which may be traced."""
        if self.tables is None:
            return self.trainer
        task: Any = copy.copy(self.trainer.env)
        task.env = copy.copy(task.env)
        task.env.tables = self.tables
        return self.trainer.replace(env=task)

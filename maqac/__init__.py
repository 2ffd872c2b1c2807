"""Multi-agent Q actor-critic in pure-functional JAX."""

import importlib
from typing import TYPE_CHECKING

from maqac.version import __version__ as __version__

__all__ = [
    "BC",
    "GAIL",
    "HASAC",
    "IPPO",
    "ISAC",
    "MADDPG",
    "MAPPO",
    "MASAC",
    "MATD3",
    "QMIX",
    "VDN",
    "Algorithm",
    "Policy",
    "StopTraining",
    "TrainResult",
    "TrainState",
    "Trainer",
    "conformance",
    "envs",
    "experience",
    "export",
    "load",
    "make_trainer",
    "networks",
    "register",
    "report",
    "rollout",
    "save",
    "settings",
    "train",
]

if TYPE_CHECKING:
    from maqac import conformance, envs, experience, networks, rollout, settings
    from maqac.defaults.tuned import make_trainer
    from maqac.deployment.exporting import export
    from maqac.learners import (
        BC,
        GAIL,
        HASAC,
        IPPO,
        ISAC,
        MADDPG,
        MAPPO,
        MASAC,
        MATD3,
        QMIX,
        VDN,
        Algorithm,
    )
    from maqac.learners.registry import register
    from maqac.reports.report import report
    from maqac.runs.execution.stopping import StopTraining
    from maqac.runs.loading import load
    from maqac.runs.storage.policy_file import save
    from maqac.runs.training import TrainResult, train
    from maqac.training.policy import Policy
    from maqac.training.state import TrainState
    from maqac.training.trainer import Trainer
else:
    # Names load on first use, so that the command line can start its clock before JAX loads.
    _HOMES = {
        "BC": "learners",
        "GAIL": "learners",
        "HASAC": "learners",
        "IPPO": "learners",
        "ISAC": "learners",
        "MADDPG": "learners",
        "MAPPO": "learners",
        "MASAC": "learners",
        "MATD3": "learners",
        "QMIX": "learners",
        "VDN": "learners",
        "Algorithm": "learners",
        "Policy": "training.policy",
        "StopTraining": "runs.execution.stopping",
        "TrainResult": "runs.training",
        "TrainState": "training.state",
        "Trainer": "training.trainer",
        "export": "deployment.exporting",
        "load": "runs.loading",
        "make_trainer": "defaults.tuned",
        "register": "learners.registry",
        "report": "reports.report",
        "save": "runs.storage.policy_file",
        "train": "runs.training",
    }

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(importlib.import_module(f"maqac.{_HOMES[name]}"), name)
        if name in __all__:
            return importlib.import_module(f"maqac.{name}")
        raise AttributeError(f"module 'maqac' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

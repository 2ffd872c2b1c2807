"""What a run takes over from the folders that it starts from."""

import os
from pathlib import Path
from typing import Any

from maqac import settings
from maqac.algorithms import ALGORITHMS, Algorithm
from maqac.algorithms.bc import ACTOR_SETTINGS
from maqac.policy import Policy

Folder = str | os.PathLike[str]

# Updates in which random critics catch up with a trained actor, which they would else undo.
_CRITIC_WARMUP = 5000


def where(source: Any) -> str | None:
    """What `config.json` says of a source: its folder, if it came from one."""
    if isinstance(source, str | os.PathLike):
        return str(Path(source).expanduser().resolve())
    return None if source is None else "(given in Python)"


def init_settings(
    init: Folder | Policy | None, algorithm: str | Algorithm, overrides: dict[str, Any]
) -> dict[str, Any]:
    """The policy, and the settings with which a learner named `algorithm` has an actor like it."""
    from maqac.runs.loading import load  # which imports this module, through the plan

    if init is None:
        return {}
    if not isinstance(init, str | os.PathLike | Policy):
        raise ValueError(f"init must be a run folder or a Policy, not {type(init).__name__}")
    policy = init if isinstance(init, Policy) else load(init)
    chosen: dict[str, Any] = {
        "initial_policy": policy,
        "normalize_observations": policy.normalizer.agent_state is not None,
    }
    if "history" not in overrides:
        chosen["views"] = policy.views
    if isinstance(algorithm, str) and algorithm in ALGORITHMS:
        source = settings.values(policy.algorithm)
        if overrides.get("model") is None:
            chosen |= {name: source[name] for name in ACTOR_SETTINGS if name in source}
        if "critic_warmup" in settings.declared(ALGORITHMS[algorithm]):
            chosen["critic_warmup"] = _CRITIC_WARMUP
    return chosen

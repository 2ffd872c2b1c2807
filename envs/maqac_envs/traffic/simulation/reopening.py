"""The options with which a traffic run's env is built again, later and elsewhere."""

import os
from collections.abc import Callable
from typing import Any

from maqac_envs.files import user_path
from maqac_envs.records import FROM_PYTHON
from maqac_envs.traffic.recording import Recording
from maqac_envs.traffic.simulation.scene_loading import as_list
from maqac_envs.traffic.simulation.scenes import Scene
from maqac_envs.types import Env


def portable(options: dict[str, Any]) -> dict[str, Any]:
    """The `recordings` with absolute paths, so that they are found from any folder."""
    if options["recordings"] is None:
        return {}
    sources = as_list(options["recordings"])
    if any(isinstance(source, Recording | Scene) for source in sources):
        return {"recordings": [FROM_PYTHON]}
    return {"recordings": [_absolute(source) for source in sources]}


def reopened(make: Callable[..., Env], recordings: str | None, num_agents: int) -> Env:
    """What `make` gives, on other `recordings` if any, for a policy that had `num_agents`."""
    options = {} if recordings is None else {"recordings": recordings, "slots": None}
    try:
        env = make(**options)
    except ValueError as error:
        if recordings is not None:
            raise
        raise ValueError(
            f"the run's own recordings are out of reach ({error}); name others with --data"
        ) from error
    # With as many slots as in training, a policy that tells them apart can drive too.
    return make(**options | {"slots": num_agents}) if env.spec.num_agents < num_agents else env


def _absolute(source: Any) -> Any:
    is_path = isinstance(source, str | os.PathLike)
    return str(user_path(source).resolve()) if is_path else source

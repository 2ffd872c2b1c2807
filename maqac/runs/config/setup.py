"""What a report needs from `config.json`. Nothing is built, and no user's code is needed."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any

from maqac.runs.config.env import StoredEnv
from maqac.runs.config.reading import FILENAME, contents, field, json_object, parsing, read_stored


@dataclasses.dataclass(frozen=True)
class Setup:
    """What holds for all the runs in a folder."""

    env: StoredEnv
    algorithm: str | None  # None for a class that was not registered
    algorithm_source: str | None  # None for a built-in class, and before format 4
    settings: dict[str, Any]  # all that can tell two methods apart
    cells: int
    steps: int | None  # where it is meant to end; None if a clock may stop it first
    device: str | None

    @property
    def env_id(self) -> str | None:
        return self.env.id

    @property
    def is_anonymous(self) -> bool:
        """Whether its env or its learner is the user's own, and left no name."""
        return self.env.title is None or not (self.algorithm or self.algorithm_source)


def has_config(folder: Path) -> bool:
    """Other tools write a `config.json` too."""
    try:
        return "format_version" in json_object(contents(folder / FILENAME))
    except ValueError:
        return False


def read_setup(folder: Path) -> Setup:
    stored = read_stored(folder / FILENAME)
    with parsing(folder / FILENAME):
        return _parse({"seeds": 1, "sweep": {}, "steps": None} | stored)


def _parse(stored: dict[str, Any]) -> Setup:
    env, algorithm = (field(stored, key, dict, "an object") for key in ("env", "algorithm"))
    shapes = [env.get(key) for key in ("spec", "agent_state", "global_state")]
    settings = {
        **stored["trainer"],
        **{key: algorithm.get(key) for key in ("model", "given_initial_params")},
        **{key: stored.get(key) for key in ("views", "data", "init")},
    }
    for name, value in algorithm["settings"].items():
        settings[f"algorithm.{name}" if name in settings else name] = value
    # Two settings that would tell equal runs apart, or say twice how they differ.
    if settings.get("history", 1) != 1:
        settings["views"] = None
    if "uint8" not in json.dumps(shapes) and algorithm.get("source") is None:
        settings.pop("encoder_width", None)
    described = StoredEnv.parse(env)
    if described.title is None:
        described = dataclasses.replace(described, options={"shapes": shapes})
    steps = field(stored, "steps", int | None, "an integer")
    return Setup(
        env=described,
        algorithm=field(algorithm, "name", str | None, "text"),
        algorithm_source=field({"source": None} | algorithm, "source", str | None, "text"),
        settings=settings,
        cells=field(stored, "seeds", int, "an integer")
        * math.prod(len(values) for values in stored["sweep"].values()),
        steps=steps if stored.get("minutes") is None else None,
        device=str(stored["device"]) if "device" in stored else None,
    )

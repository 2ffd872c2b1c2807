"""What a Minari dataset's metadata says of its env. Minari is not imported, and no env is made."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from maqac_envs import Env
from maqac_envs.archives import SUFFIX, read_json
from maqac_envs.hosted.tasks import imports_nothing
from maqac_envs.tasks import core, is_built_in

_METADATA = "metadata.json"
_NOT_OF_THE_TASK = ("render_mode",)
# Wrappers that change nothing of what an agent sees or earns, or only what maqac does too.
_BOOKKEEPING = ("ClipAction", "DataCollector", "RecordEpisodeStatistics", "RecordVideo")


class Spec(NamedTuple):
    """A Gymnasium env, as far as it differs from the one that its id alone gives."""

    name: str  # "gymnasium:ID"
    options: dict[str, Any]
    wrappers: tuple[str, ...]

    @classmethod
    def of(cls, id: str, options: dict[str, Any], limit: int | None, wrappers: list[str]) -> "Spec":
        usual: dict[str, Any] = {"max_episode_steps": None}
        if known := gymnasium.registry.get(id):
            usual = _plain(known.kwargs | {"max_episode_steps": known.max_episode_steps})
        unusual = {
            name: x
            for name, x in _plain(options | {"max_episode_steps": limit}).items()
            if name not in _NOT_OF_THE_TASK and (name not in usual or x != usual[name])
        }
        registered = [x.name for x in known.additional_wrappers] if known else []
        own = tuple(x for x in wrappers if x not in (*_BOOKKEEPING, *registered))
        return cls(f"gymnasium:{id}", unusual, own)


def is_minari(path: Path) -> bool:
    """A maqac dataset may hold a user's own `metadata.json` too."""
    return (data_folder(path) / _METADATA).is_file() and not any(path.glob(f"*{SUFFIX}"))


def data_folder(path: Path) -> Path:
    return path / "data" if (path / "data").is_dir() else path


def metadata(path: Path) -> dict[str, Any]:
    if not (file := data_folder(path) / _METADATA).is_file():
        raise ValueError(
            f"{path} is not the folder of a Minari dataset, as it has no data/{_METADATA}; Minari "
            "keeps its datasets in ~/.minari/datasets"
        )
    with reading(str(file)), file.open("rb") as opened:
        found = read_json(opened)
    if not isinstance(found, dict) or "dataset_id" not in found:
        raise ValueError(f"{file} does not describe a Minari dataset")
    return found


def recorded_specs(path: Path) -> list[Spec]:
    """The env in which the dataset asks to be evaluated, and the one that it was recorded in."""
    stored, specs = metadata(path), []
    with reading(str(path)):
        for key in ("eval_env_spec", "env_spec"):
            if spec := json.loads(stored.get(key) or "null"):
                wrappers = [x["name"] for x in spec.get("additional_wrappers") or ()]
                specs.append(
                    Spec.of(spec["id"], spec["kwargs"], spec["max_episode_steps"], wrappers)
                )
    return [spec for spec in specs if imports_nothing(spec.name)]


def names(name: str | None, recorded: Any) -> bool:
    """Whether `name` is the Gymnasium env `recorded`, with or without a module or a version."""
    if not all(isinstance(x, str) and x.startswith("gymnasium:") for x in (name, recorded)):
        return False
    id, theirs = (str(x).rpartition(":")[2] for x in (name, recorded))
    return id in (theirs, theirs.rpartition("-v")[0])


def require_recorded_env(path: Path, env: Env) -> None:
    """Refuse an env that stands for the dataset's, but leaves out its options or its wrappers."""
    task, specs = core(env), recorded_specs(path)
    if (live := getattr(task, "gymnasium_spec", None)) is not None:
        wrappers = [x.name for x in live.additional_wrappers]
        own = Spec.of(live.id, live.kwargs, live.max_episode_steps, wrappers)
        specs = [spec for spec in specs if spec.name == own.name]
        chosen = [*own.options, *getattr(task, "options", ())]  # any value of the user's stands
    elif is_built_in(task):  # which has its own time limit, and none of Gymnasium's options
        wrappers, chosen = [], ["max_episode_steps"]
    else:
        return
    for spec in specs[:1]:
        lacking = [f"{name}={x!r}" for name, x in spec.options.items() if name not in chosen]
        if lacking := lacking + [f"the wrapper {x}" for x in spec.wrappers if x not in wrappers]:
            raise ValueError(
                f"{path} is meant for {spec.name} with {' and '.join(lacking)}, which the env "
                "lacks; give an env that has it, or to use this one, data=rollout.from_minari(...)"
            )


@contextlib.contextmanager
def reading(title: str) -> Iterator[None]:
    """Minari meets a damaged file with errors of many kinds, and a missing package with advice."""
    try:
        yield
    except (
        *(OSError, ValueError, LookupError, TypeError, AttributeError),
        *(AssertionError, NotImplementedError, ImportError, MemoryError, RecursionError),
    ) as error:
        raise ValueError(f"cannot read {title}: {type(error).__name__}: {error}") from error


def _plain(options: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(options, default=repr))
    return plain

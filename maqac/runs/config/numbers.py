"""JSON has one kind of number: a person writes 1e6 for a count, which Python reads as a float."""

from collections.abc import Mapping
from typing import Any

from maqac import settings
from maqac.runs.config.env import BUFFER_SIZES
from maqac.training.trainer import Trainer
from maqac_envs import ActionRepeat, TimeLimit, records, registry

_COUNTS = ("steps", "seed", "seeds", "eval_every", "eval_episodes", "checkpoint_every", "devices")


def whole(value: Any) -> Any:
    """`value`, with an int for each float in it that has no fraction."""
    if isinstance(value, dict):
        return {key: whole(part) for key, part in value.items()}
    if isinstance(value, list):
        return [whole(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def as_declared(values: Mapping[str, Any], owner: Any) -> dict[str, Any]:
    """`values`, with those that the class `owner` declares to be integers made `whole`."""
    kinds = {name: field.metadata["kind"] for name, field in settings.declared(owner).items()}
    return {name: whole(x) if kinds.get(name) is int else x for name, x in values.items()}


def restore_counts(stored: dict[str, Any]) -> None:
    """For all of a config but the learner's settings, whose class may not be at hand."""
    stored |= {name: whole(stored[name]) for name in (*_COUNTS, "views") if name in stored}
    stored["trainer"] = as_declared(stored["trainer"], Trainer)
    env, model = stored["env"], stored["algorithm"].get("model")
    if model and model["name"]:  # one of maqac's, whose numbers are sizes
        model["options"] = whole(model["options"])
    env |= {name: whole(env[name]) for name in ("spec", "layout") if name in env}
    for wrapper in env.get("wrappers", []):
        if wrapper["source"] in map(records.source_of, (ActionRepeat, TimeLimit)):
            wrapper["options"] = whole(wrapper["options"])
    if isinstance(env["id"], str) and env["id"] in registry.TASKS:
        defaults = registry.TASKS[env["id"]].defaults | dict.fromkeys(BUFFER_SIZES, 0)
        counts = [name for name in env["options"] if type(defaults.get(name)) is int]
        env["options"] |= {name: whole(env["options"][name]) for name in counts}

"""Train a policy and write its run folder."""

import argparse
import json
from collections.abc import Mapping
from typing import Any

from maqac import settings
from maqac.algorithms import ALGORITHMS
from maqac.cli.outcome import print_outcome
from maqac.runs import plan as plans
from maqac.runs.execution import hosts
from maqac.runs.execution.compilation import use_cache
from maqac.runs.training import launch
from maqac.training.trainer import Trainer
from maqac.tuned import DEFAULT_ALGORITHM, DEFAULT_ENV

# The flags that `launch` takes under their own names.
_OPTIONS = (
    *("env", "engine", "data", "init", "out", "resume", "config", "steps", "minutes", "seed"),
    *("seeds", "eval_every", "eval_episodes", "checkpoint_every", "tensorboard", "devices"),
    *("preset", "deterministic"),
)


def integer(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    value = float(text)
    if not value.is_integer():
        raise ValueError(text)
    return int(value)


def env_option(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is JSON or else plain text."""
    name, equals, value = text.partition("=")
    if not equals or name in ("id", "engine"):
        raise argparse.ArgumentTypeError(
            f"expected one of the task's options as NAME=VALUE, like agent_obsk=2, not {text!r}"
        )
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def swept_setting(text: str) -> tuple[str, list[float]]:
    name, _, values = text.partition("=")
    try:
        return name.replace("-", "_"), [float(value) for value in values.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected a setting and its values, like tau=0.01,0.05, not {text!r}"
        ) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--env",
        metavar="ID",
        help=f"a task from `maqac envs` (default: that of --data or --init, or {DEFAULT_ENV})",
    )
    add(
        "--env-option",
        metavar="NAME=VALUE",
        type=env_option,
        action="append",
        default=[],
        help="an option of the task, such as agent_obsk=full or obs=rgb; may be repeated",
    )
    add(
        "--algo",
        metavar="NAME",
        help=f"one of: {', '.join(ALGORITHMS)} (default: {DEFAULT_ALGORITHM})",
    )
    add("--data", metavar="DIR", help="a dataset, for bc to clone or to start the replay with")
    add("--init", metavar="RUN", help="a run folder whose actor the learner starts from")
    add(
        "--steps",
        metavar="N",
        type=integer,
        help=f"stop after N env steps; for bc, N updates (default: {plans.DEFAULT_UPDATES})",
    )
    add(
        "--minutes",
        metavar="M",
        type=float,
        help="stop after M minutes of wall time, compilation included "
        f"(default: {plans.DEFAULT_MINUTES:g}, unless --steps is given)",
    )
    add("--seed", metavar="K", type=integer, help="decides every draw (default: 0)")
    add("--engine", metavar="E", help="physics: auto, c, mjx or warp (default: auto)")
    add(
        "--preset",
        metavar="NAME",
        help="whose tuned settings to use, on any device: auto, cpu or accelerator (default: auto)",
    )
    add("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    add(
        "--eval-every",
        metavar="N",
        type=integer,
        help="env steps between evaluations (default: 2000 for each env, and at least 100000; "
        "less in a short run, and more where they would hold up an accelerator)",
    )
    add(
        "--eval-episodes",
        metavar="N",
        type=integer,
        help="episodes per evaluation (default: 10, or 256 if they have at most 200 steps)",
    )
    _add_experiments(parser)
    _add_settings(parser, "trainer settings", {"trainer": Trainer})
    _add_settings(parser, "algorithm settings", ALGORITHMS)


def _add_experiments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("experiments").add_argument
    add("--resume", action="store_true", help="go on with the run in --out")
    add("--config", metavar="FILE", help="run a saved config.json again; flags overrule it")
    add("--seeds", metavar="S", type=integer, help="train S seeds, from --seed on, as one program")
    add(
        "--sweep",
        metavar="NAME=V1,V2",
        type=swept_setting,
        action="append",
        default=[],
        help="train every value of a float setting, as one program; may be repeated",
    )
    add(
        "--checkpoint-every",
        metavar="N",
        type=integer,
        help="steps between checkpoints (default: --eval-every; by the clock for an accelerator)",
    )
    add("--tensorboard", action="store_true", default=None, help="also log to OUT/tensorboard")

    add = parser.add_argument_group("devices and hosts").add_argument
    add(
        "--devices",
        metavar="N",
        type=integer,
        help="devices to share the cells of a sweep (default: all), or one run's envs (default: 1)",
    )
    add(
        "--deterministic",
        action="store_true",
        default=None,
        help="on a GPU, give up some speed so that a seed gives the same bits every time",
    )
    add(
        "--distributed",
        action="store_true",
        help="join the other processes of this SLURM, Open MPI, TPU or Kubernetes job",
    )
    add("--coordinator", metavar="HOST:PORT", help="without a cluster: where process 0 listens")
    add("--processes", metavar="N", type=integer, help="without a cluster: how many take part")
    add("--process-id", metavar="I", type=integer, help="without a cluster: this one, from 0")


def _add_settings(parser: argparse.ArgumentParser, title: str, owners: Mapping[str, type]) -> None:
    group = parser.add_argument_group(title, "A task's tuned values replace these defaults.")
    kinds: dict[type, dict[str, Any]] = {
        bool: {"action": argparse.BooleanOptionalAction},
        int: {"type": integer, "metavar": "N"},
        float: {"type": float, "metavar": "X"},
        str: {"metavar": "NAME"},
    }
    declared = {key: settings.declared(owner) for key, owner in owners.items()}
    for name, field in {k: v for fields in declared.values() for k, v in fields.items()}.items():
        users: dict[Any, list[str]] = {}  # by their default
        for key, fields in declared.items():
            if name in fields:
                users.setdefault(fields[name].default, []).append(key)
        shown = "; ".join(
            f"{value}" if len(keys) == len(owners) else f"{value} for {', '.join(keys)}"
            for value, keys in users.items()
        )
        group.add_argument(
            f"--{name.replace('_', '-')}",
            default=argparse.SUPPRESS,  # so that only the flags given become overrides
            help=f"{field.metadata['help']} (default: {shown})",
            **kinds[type(field.default)],
        )


def run(arguments: dict[str, Any], started: float) -> None:
    cluster = [arguments.pop(name) for name in ("coordinator", "processes", "process_id")]
    is_asked = arguments.pop("distributed") or any(value is not None for value in cluster)
    if is_asked or hosts.is_expected():
        hosts.join(*cluster)
    use_cache()
    options = {name: arguments.pop(name) for name in _OPTIONS}
    swept = arguments.pop("sweep")
    for name, _ in swept:
        if [other for other, _ in swept].count(name) > 1:
            raise ValueError(f"{name} is swept, and given a second time")
    with hosts.leaving_if_one_is_lost():
        result, plan, position = launch(
            **options,
            algorithm=arguments.pop("algo"),
            env_options=dict(arguments.pop("env_option")) or None,
            sweep=dict(swept) or None,
            overrides=arguments,
            progress=True,
            callback=None,
            started=started,
        )
    if hosts.is_first():
        print_outcome(result, plan, position)

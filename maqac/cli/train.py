"""Train a policy and write its run folder."""

import argparse
import json
import shlex
from collections.abc import Mapping
from typing import Any

from maqac import settings
from maqac.algorithms import ALGORITHMS
from maqac.runs import plan as plans
from maqac.runs.folder import RunFolder
from maqac.runs.loop import execute
from maqac.runs.summaries import format_return
from maqac.trainer import Trainer
from maqac.tuned import DEFAULT_ALGORITHM, DEFAULT_ENV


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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, "(default: %(default)s)"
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
        default=DEFAULT_ALGORITHM,
        help=f"one of: {', '.join(ALGORITHMS)} {default}",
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
    add("--seed", metavar="K", type=integer, default=0, help=f"decides every draw {default}")
    add("--engine", metavar="E", default="auto", help=f"physics: auto, c or mjx {default}")
    add("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    add(
        "--eval-every",
        metavar="N",
        type=integer,
        help="env steps between evaluations and checkpoints (default: 100000; less in a short run)",
    )
    add(
        "--eval-episodes",
        metavar="N",
        type=integer,
        help="episodes per evaluation (default: 10, or 256 if they have at most 200 steps)",
    )
    _add_settings(parser, "trainer settings", {"trainer": Trainer})
    _add_settings(parser, "algorithm settings", ALGORITHMS)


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
    env, algorithm, out = (arguments.pop(name) for name in ("env", "algo", "out"))
    env_options = dict(arguments.pop("env_option"))
    names = ("steps", "minutes", "seed", "engine", "eval_every", "eval_episodes", "data", "init")
    options = {name: arguments.pop(name) for name in names}
    plan = plans.make_plan(env, algorithm, **options, env_options=env_options, overrides=arguments)
    folder = RunFolder(plan, out)
    result = execute(plan, folder, started=started, progress=True)

    print(
        f"\nEvaluation return: {format_return(result.eval_return)} "
        f"(mean of {plan.eval_episodes} episodes, after {result.steps:,} {folder.unit})"
    )
    if "eval_score" in folder.records[-1]:
        print(f"Score:             {folder.records[-1]['eval_score']:.3f}")
    elif "eval_success" in folder.records[-1]:
        print(f"Success:           {folder.records[-1]['eval_success']:.1%}")
    if "eval_win" in folder.records[-1]:
        print(f"Episodes won:      {folder.records[-1]['eval_win']:.1%}")
    if diverged := sum(record.get("diverged", 0) for record in folder.records):
        print(f"Diverged:          {diverged:,} training episodes were cut short by the physics")
    print(f"Run folder:        {result.run_dir}")
    print(f"Learning curve:    {result.run_dir / 'curve.png'}")
    print(f"Next:              maqac eval {shlex.quote(str(result.run_dir))}")

"""Train a policy and write its run folder."""

import argparse
from collections.abc import Sequence
from typing import Any

from maqac import registry
from maqac.algorithms import ALGORITHMS
from maqac.cli import setting_flags
from maqac.cli.outcome import print_outcome
from maqac.cli.values import add_env_option, code_name, integer, swept_setting
from maqac.runs import plan as plans
from maqac.runs.execution import hosts
from maqac.runs.execution.compilation import use_cache
from maqac.runs.training import launch
from maqac.tuned import DEFAULT_ALGORITHM, DEFAULT_ENV

# The flags that `launch` takes under their own names.
_OPTIONS = (
    *("env", "engine", "data", "init", "out", "resume", "config", "steps", "minutes", "seed"),
    *("seeds", "eval_every", "eval_episodes", "checkpoint_every", "tensorboard", "devices"),
    *("preset", "deterministic"),
)


def add_arguments(
    parser: argparse.ArgumentParser, learner: registry.Resolved | None = None
) -> None:
    add = parser.add_argument
    add(
        "--env",
        metavar="ID",
        type=code_name,
        help="a task from `maqac envs`, or MODULE:ATTR for a class or factory of your own "
        f"(default: that of --data or --init, or {DEFAULT_ENV})",
    )
    add_env_option(parser, "an option of the task, such as obs=rgb, or a keyword of your factory")
    add(
        "--algo",
        metavar="NAME",
        type=code_name,
        help=f"one of: {', '.join(ALGORITHMS)}; or a learner of your own, by its registered name "
        f"or as MODULE:ATTR; with --help, its settings are shown (default: {DEFAULT_ALGORITHM}, "
        "or on most SMAX maps the learner that does best there)",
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
    setting_flags.add_flags(parser, learner)


def peek(parser: argparse.ArgumentParser, words: Sequence[str]) -> registry.Resolved | None:
    """The learner of the command `words`, whose flags must exist before it can be parsed."""
    parser.add_argument("--algo", type=code_name)
    parser.add_argument("--config")
    parser.add_argument("--out")
    parser.add_argument("--resume", action="store_true")
    found = parser.parse_known_args(words)[0]
    return setting_flags.chosen_learner(found.algo, found.config, found.resume and found.out)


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
        help="train every value of a traced setting, as one program; may be repeated",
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
    named = {"--algo": arguments["algo"], "--env": options["env"]}
    own = [word for pair in named.items() if ":" in (pair[1] or "") for word in pair]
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
        print_outcome(result, plan, position, own)

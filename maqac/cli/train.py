"""Train a policy and write its run folder."""

import argparse
from collections.abc import Sequence
from typing import Any

from maqac.cli import setting_flags
from maqac.cli.outcome import print_outcome
from maqac.cli.values import add_env_option, code_name, integer, swept_setting
from maqac.defaults.tuned import DEFAULT_ALGORITHM, DEFAULT_ENV
from maqac.learners import ALGORITHMS, registry
from maqac.runs import plan as plans
from maqac.runs.execution import hosts
from maqac.runs.execution.compilation import use_cache
from maqac.runs.training import launch

# The flags that `launch` takes under their own names.
_OPTIONS = (
    *("env", "engine", "data", "init", "out", "resume", "config", "steps", "minutes", "seed"),
    *("seeds", "eval_every", "eval_episodes", "checkpoint_every", "tensorboard", "devices"),
    *("preset", "deterministic", "held_out"),
)

_DESCRIPTION = """\
Train a policy, and write its settings, metrics and checkpoints to a run folder.

examples:
  Teach a two-agent HalfCheetah to run, in five minutes:
    maqac train

  Train on a Gymnasium env for 20,000 steps:
    maqac train --env gymnasium:Pendulum-v1 --steps 20000

  Train three seeds of QMIX on a SMAX battle, for `maqac report runs/qmix`:
    maqac train --env smax-3m --algo qmix --steps 2e5 --seeds 3 --out runs/qmix"""


def add_arguments(
    parser: argparse.ArgumentParser, learner: registry.Resolved | None = None
) -> None:
    parser.usage = "%(prog)s [--env ID] [--algo NAME] [--steps N] [--out DIR] [FLAG ...]"
    parser.description = _DESCRIPTION
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    _add_common(parser.add_argument_group("common flags"))
    _add_experiments(parser.add_argument_group("sweeps, reruns and starting points"))
    _add_records(parser.add_argument_group("evaluation, checkpoints and logging"))
    _add_devices(parser.add_argument_group("physics engines and devices"))
    _add_hosts(parser.add_argument_group("training on several machines"))
    setting_flags.add_flags(parser, learner)


def peek(parser: argparse.ArgumentParser, words: Sequence[str]) -> registry.Resolved | None:
    """The learner of the command `words`, whose flags must exist before it can be parsed."""
    parser.add_argument("--algo", type=code_name)
    parser.add_argument("--config")
    parser.add_argument("--out")
    parser.add_argument("--resume", action="store_true")
    found = parser.parse_known_args(words)[0]
    return setting_flags.chosen_learner(found.algo, found.config, found.resume and found.out)


def _add_common(group: Any) -> None:
    add = group.add_argument
    add(
        "--env",
        metavar="ID",
        type=code_name,
        help="what to train on: a task that `maqac envs` lists; gymnasium:ID for a Gymnasium env; "
        "pettingzoo:MODULE for a PettingZoo env; or MODULE:ATTR for a class or function of your "
        f"own that makes a maqac env (default: the env of --data or --init, or else {DEFAULT_ENV})",
    )
    add_env_option(
        group, "a keyword argument for the env, such as obs=rgb; VALUE is JSON or plain text"
    )
    add(
        "--algo",
        metavar="NAME",
        type=code_name,
        help=f"the learner: {', '.join(ALGORITHMS)}; or one of your own, by its registered name or "
        f"as MODULE:ATTR (default: {DEFAULT_ALGORITHM}, except that most SMAX maps get the learner "
        "that does best on them)",
    )
    add(
        "--steps",
        metavar="N",
        type=integer,
        help="stop after N env steps, such as 1e6, counted over all copies of the env. For bc, "
        f"which steps no env, N counts updates and is {plans.DEFAULT_UPDATES} by default",
    )
    add(
        "--minutes",
        metavar="M",
        type=float,
        help="stop after M minutes, compilation included. With --steps too, the run stops at "
        f"whichever comes first (default: {plans.DEFAULT_MINUTES:g}, unless --steps is given)",
    )
    add("--seed", metavar="K", type=integer, help="the random seed (default: 0)")
    add(
        "--seeds",
        metavar="S",
        type=integer,
        help="train S seeds side by side, counting up from --seed (default: 1)",
    )
    add("--out", metavar="DIR", help="the run folder (default: a new one under runs/)")
    add(
        "--resume",
        action="store_true",
        help="continue the run in --out from its newest checkpoint",
    )


def _add_experiments(group: Any) -> None:
    add = group.add_argument
    add(
        "--sweep",
        metavar="NAME=V1,V2",
        type=swept_setting,
        action="append",
        default=[],
        help="train several values of one of the learner's float settings side by side, such as "
        "tau=0.01,0.05; repeat the flag to train every combination of several settings",
    )
    add(
        "--config",
        metavar="FILE",
        help="start a new run with the settings in an earlier run's config.json; other flags "
        "override them",
    )
    add(
        "--data",
        metavar="PATH",
        help="the folder of a maqac or Minari dataset, or an .npz file of arrays: bc imitates it, "
        "and off-policy learners start with it in their replay",
    )
    add("--init", metavar="RUN", help="start from the trained actor in this run folder")


def _add_records(group: Any) -> None:
    add = group.add_argument
    add(
        "--eval-every",
        metavar="N",
        type=integer,
        help="env steps between evaluations (default: a tenth of --steps, but at least 10000, and "
        "at most the larger of 100000 and 2000 times --num-envs; the accelerator preset may "
        "evaluate less often)",
    )
    add(
        "--held-out",
        metavar="DATA",
        help="for traffic, a dataset or a track file: each evaluation also drives all its cars, "
        "as `maqac eval --each-car` does",
    )
    add(
        "--eval-episodes",
        metavar="N",
        type=integer,
        help="episodes in each evaluation (default: 10, or 256 if the env's time limit is at most "
        "200 steps)",
    )
    add(
        "--checkpoint-every",
        metavar="N",
        type=integer,
        help="env steps between checkpoints (default: the same as --eval-every; the accelerator "
        "preset saves about once a minute)",
    )
    add(
        "--tensorboard",
        action="store_true",
        default=None,
        help="also write the metrics for TensorBoard, to tensorboard/ in the run folder",
    )


def _add_devices(group: Any) -> None:
    add = group.add_argument
    add(
        "--engine",
        metavar="E",
        help="what simulates a MuJoCo task: c, mjx or warp (default: auto, which is c on a CPU and "
        "mjx on a GPU or TPU)",
    )
    add(
        "--preset",
        metavar="NAME",
        help="cpu takes the task's tuned settings as they are, and accelerator scales them up to "
        "more envs; both run on any device (default: auto, which follows the device)",
    )
    add(
        "--devices",
        metavar="N",
        type=integer,
        help="how many devices to use. With --seeds or --sweep, they share out the runs (default: "
        "as many as divide them evenly); otherwise they share out the envs (default: 1)",
    )
    add(
        "--deterministic",
        action="store_true",
        default=None,
        help="on a GPU, make the same seed give exactly the same result, at some cost in speed",
    )


def _add_hosts(group: Any) -> None:
    add = group.add_argument
    add(
        "--distributed",
        action="store_true",
        help="train one run together with the other processes of this SLURM, Open MPI, TPU or "
        "Kubernetes job. Outside such a job, give the next three flags instead",
    )
    add(
        "--coordinator",
        metavar="HOST:PORT",
        help="the machine that runs process 0, and a free port on it",
    )
    add("--processes", metavar="N", type=integer, help="how many processes take part")
    add("--process-id", metavar="I", type=integer, help="this process's number, from 0 to N - 1")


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

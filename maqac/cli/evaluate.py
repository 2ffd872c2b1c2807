"""Score a run's policy over whole episodes."""

import argparse
import contextlib
import functools
from typing import Any

import jax

from maqac.cli import driving_table, each_car, run_folder
from maqac.cli.values import integer
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.reading import Config
from maqac.runs.execution.compilation import use_cache
from maqac.runs.execution.scoring import default_episodes
from maqac.runs.logging.summaries import OVERFLOW, format_return, format_teams, summarize_evaluation
from maqac.runs.plan import require_seed
from maqac.runs.storage import checkpoints
from maqac.runs.storage.folder import json_line
from maqac_envs.files import user_path
from maqac_envs.hosted.env import host_of
from maqac_envs.tasks import tuned_task
from maqac_envs.validation import require_integer
from maqac_rollout import evaluate, evaluate_driving
from maqac_rollout.evaluation import TEAM_RETURN
from maqac_rollout.traffic.scores import BASELINES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, "(default: %(default)s)"
    run_folder.add_arguments(parser)
    add(
        "--episodes",
        metavar="N",
        type=integer,
        help="episodes to play (default: 10, or 256 if they have at most 200 steps)",
    )
    add(
        "--each-car",
        action="store_true",
        help="for traffic: in place of episodes, drive every recorded car once, to its end",
    )
    add(
        "--no-baselines",
        action="store_true",
        help="for traffic: score only the policy, which saves most of the time",
    )
    add("--engine", metavar="E", help="physics: auto, c, mjx or warp (default: the run's own)")
    add("--seed", metavar="K", type=integer, default=0, help=f"decides the episodes {default}")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: dict[str, Any], started: float) -> None:
    folder, episodes, seed = (arguments[name] for name in ("run_dir", "episodes", "seed"))
    folder = user_path(folder)
    require_seed(seed)
    use_cache()
    if arguments["each_car"]:
        each_car.run(arguments)
        return
    env = run_folder.open_env(Config.read(folder), arguments, arguments["engine"])
    episodes = default_episodes(env) if episodes is None else episodes
    require_integer("episodes", episodes)
    step, policy = int(checkpoints.latest(folder).name), run_folder.open_policy(arguments, env)
    score = functools.partial(evaluate, env=env, episodes=episodes)
    if host := host_of(env):  # whose errors `jit` would hide in its own
        with contextlib.closing(host):
            evaluation = score(jax.random.key(seed), policy=policy)
    else:
        evaluation = jax.jit(score)(jax.random.key(seed), policy=policy)
    summary = summarize_evaluation(evaluation)
    drivers = {}
    described, task = StoredEnv.of(env), tuned_task(env)
    if described.is_bare_task and described.id == "traffic":
        others = () if arguments["no_baselines"] else tuple(BASELINES)
        contenders: dict[str, Any] = {"policy": policy} | {name: name for name in others}
        drivers = {
            name: evaluate_driving(
                jax.random.key(seed), env, driver, episodes=episodes, outcomes=True
            )
            for name, driver in contenders.items()
        }
        summary |= drivers["policy"] | {"baselines": {name: drivers[name] for name in others}}
    if arguments["cell"] is not None:
        summary["cell"] = arguments["cell"]
    engine = task.options.get("engine") if task else None
    if arguments["json"]:
        summary |= {"env": described.title, "engine": engine, "step": step, "seed": seed}
        print(json_line(summary))
        return
    where = f" on the {engine} engine" if engine else ""
    print(f"{described.title}{where}, after {step:,} training steps")
    mean, spread = (format_return(summary[f"return_{name}"]) for name in ("mean", "std"))
    print(
        f"Return: {mean} (s.d. {spread}) over "
        f"{episodes} episodes of {summary['length_mean']:,.0f} steps on average"
    )
    if drivers:
        driving_table.print_episodes(drivers)
        return
    if teams := format_teams([summary], prefix=""):
        print(f"By team: {teams}")
    for name in evaluation.metrics:
        if not name.startswith(TEAM_RETURN):
            print(f"{name.replace('_', ' ').capitalize()}: {summary[name]:.3g}")
    if summary.get("overflowed"):
        print(f"Some episodes were cut short: they {OVERFLOW}")

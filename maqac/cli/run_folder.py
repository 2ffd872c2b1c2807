"""What `eval` and `render` share: the env and the policy of a run folder."""

import argparse
from pathlib import Path
from typing import Any

from maqac.cli.values import add_env_option, code_name, integer
from maqac.runs.config.reading import Config
from maqac.runs.loading import load
from maqac.training.policy import Policy
from maqac_envs import Env
from maqac_envs.files import user_path
from maqac_envs.traffic.simulation.reopening import reopened


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_dir", metavar="DIR", type=Path, help="the folder that `maqac train` wrote")
    add(
        "--data",
        metavar="DIR",
        help="for the traffic task: a dataset or track file to drive on (default: the run's own)",
    )
    add(
        "--cell",
        metavar="K",
        type=integer,
        help="for a run with --seeds or --sweep: which of its policies to use, counted from 0 as "
        "`maqac train` lists them",
    )
    add(
        "--algo",
        metavar="MODULE:ATTR",
        type=code_name,
        help="if the run used a learner of your own that is not installed, name it again here",
    )
    add(
        "--env",
        metavar="MODULE:ATTR",
        type=code_name,
        help="if the run used an env of your own that is not installed, name it again here; or "
        "name another env with the same observations and actions, to play on that",
    )
    add_env_option(parser, "a keyword argument for the env, which replaces the run's own value")


def open_env(config: Config, arguments: dict[str, Any], engine: str | None) -> Env:
    """The run's env, with its own `engine` and recordings unless others are given."""
    name, recordings = arguments["env"], arguments["data"]

    def make(**options: Any) -> Env:
        options |= dict(arguments["env_option"])
        return config.env.make(str(arguments["run_dir"]), name, engine, options)

    task = name or config.env.id
    is_usual = not engine and not arguments["env_option"] and config.env.is_bare_task
    if task == "traffic" and (recordings is not None or is_usual):
        env = reopened(make, recordings, config.spec.num_agents)
    elif recordings is not None:
        raise ValueError(f"data gives traffic its recordings; {task or 'this env'} takes none")
    else:
        env = make()
    if name or arguments["env_option"]:
        config.require_fit(env)
    return env


def open_policy(arguments: dict[str, Any], env: Env) -> Policy:
    # Only code of the user's can put observations in containers that a folder cannot describe.
    config = Config.read(user_path(arguments["run_dir"]))
    own = env if not config.env.is_bare_task and config.has_shapes_of(env) else None
    return load(arguments["run_dir"], algorithm=arguments["algo"], env=own, cell=arguments["cell"])

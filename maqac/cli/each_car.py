"""`maqac eval --each-car`: one whole drive of every recorded car, beside the baselines'."""

from typing import Any

import jax

from maqac.cli import run_folder
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.reading import Config
from maqac.runs.held_out import actor_for, scorer
from maqac.runs.logging.summaries import summarize_evaluation
from maqac.runs.storage import checkpoints
from maqac.runs.storage.folder import json_line
from maqac_envs.files import user_path
from maqac_rollout import Evaluation


def run(arguments: dict[str, Any]) -> None:
    if arguments["episodes"] is not None:
        raise ValueError("--each-car makes one drive for every car; leave out --episodes")
    folder, seed = user_path(arguments["run_dir"]), arguments["seed"]
    config = Config.read(folder)
    env = run_folder.open_env(config, arguments, arguments["engine"])
    scores = scorer(env, "--each-car")
    step, policy = int(checkpoints.latest(folder).name), run_folder.open_policy(arguments, env)
    actor, baselines = actor_for(policy, env, config.spec.num_agents), not arguments["no_baselines"]
    report, returns, lengths = scores.score_each_case(
        jax.random.key(seed), env, actor, baselines=baselines
    )
    title = StoredEnv.of(env).title
    if arguments["json"]:
        summary = report.scores | summarize_evaluation(Evaluation(returns, lengths, {}))
        summary |= {} if arguments["cell"] is None else {"cell": arguments["cell"]}
        print(json_line(summary | {"env": title, "engine": None, "step": step, "seed": seed}))
        return
    print(f"{title}, after {step:,} training steps\n{report.text}")

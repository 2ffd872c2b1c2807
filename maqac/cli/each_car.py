"""`maqac eval --each-car`: one whole drive of every recorded car, beside the baselines'."""

import functools
from typing import Any

import jax

from maqac.cli import driving_table, run_folder
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.reading import Config
from maqac.runs.execution.compilation import in_background
from maqac.runs.held_out import agents_for, require_traffic
from maqac.runs.logging.summaries import summarize_evaluation
from maqac.runs.storage import checkpoints
from maqac.runs.storage.folder import json_line
from maqac_envs.files import user_path
from maqac_rollout import Evaluation
from maqac_rollout.traffic.drive_scores import summarize
from maqac_rollout.traffic.each_car import BASELINES, EachCar


def run(arguments: dict[str, Any]) -> None:
    if arguments["episodes"] is not None:
        raise ValueError("--each-car makes one drive for every car; leave out --episodes")
    folder, seed = user_path(arguments["run_dir"]), arguments["seed"]
    config = Config.read(folder)
    env = run_folder.open_env(config, arguments, arguments["engine"])
    require_traffic(env, "--each-car")
    step, policy = int(checkpoints.latest(folder).name), run_folder.open_policy(arguments, env)
    test, agents = EachCar(env), agents_for(policy, env, config.spec.num_agents)
    drive = jax.jit(functools.partial(test.drive, agents=agents))
    drive.trace(key := jax.random.key(seed), policy)  # a mistake need not wait for baselines

    baseline, names = jax.jit(test.baseline), () if arguments["no_baselines"] else BASELINES
    playing = in_background(lambda: jax.device_get([*map(baseline, range(len(names)))]))
    tally = jax.device_get(drive(key, policy))
    own = summarize(tally)
    baselines = dict(zip(names, map(summarize, playing.result()), strict=True))

    title = StoredEnv.of(env).title
    if arguments["json"]:
        summary = own | {"left_out": test.left_out, "baselines": baselines}
        summary |= summarize_evaluation(Evaluation(tally.returns, tally.steps, {}))
        summary |= {} if arguments["cell"] is None else {"cell": arguments["cell"]}
        print(json_line(summary | {"env": title, "engine": None, "step": step, "seed": seed}))
        return
    print(f"{title}, after {step:,} training steps")
    parked = f"; left out, as they never moved: {test.left_out:,}" if test.left_out else ""
    print(f"Cars driven, each for at most {test.drives.max_steps:,} steps: {own['cars']:,}{parked}")
    driving_table.print_drives({"policy": own} | baselines)

"""Wins against wall time of a JaxMARL baseline on a SMAX map, with its own script and settings.

`peer_jaxmarl_wins.py mappo|pqn-vdn MAP SEED SECONDS` prints [[seconds, won, steps], ...] at the
deadline. The clock starts before the imports, as that of `maqac train` does.

The share that is won is the script's own figure, after each update:

- Recurrent MAPPO's is of the training episodes that ended in that update's rollout, with sampled
  actions. It has no other.
- PQN-VDN's is of its greedy test, 128 envs for 128 steps. Its settings test on every 30th update,
  which a CPU may not reach in the time, so here it tests on each.

Both scripts lower their rate to zero over 10M steps, and PQN-VDN its epsilon over the first tenth
of them. Cut short, they would still be exploring. So a schedule here is at least as far along as
the training time is, and ends at the deadline, as if the steps had been chosen to fit.
"""

import functools
import json
import os
import runpy
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

STARTED = time.monotonic()
BASELINES = Path(sys.prefix, "source", "baselines")

Schedule = Callable[[Any], Any]
Log = Callable[[float, int], None]


def mappo(scenario: str, timed: Callable[[Schedule, float], Schedule], log: Log) -> Any:
    import optax
    import wandb

    config = _config("MAPPO/config/mappo_homogenous_rnn_smax.yaml") | {"MAP_NAME": scenario}
    rollout, adam = config["NUM_ENVS"] * config["NUM_STEPS"], optax.adam
    length = _updates(config) * config["UPDATE_EPOCHS"] * config["NUM_MINIBATCHES"]
    optax.adam = lambda learning_rate, **options: adam(timed(learning_rate, length), **options)
    wandb.log = lambda line: log(float(line["win_rate"]), int(line["env_step"]) + rollout)
    return runpy.run_path(str(BASELINES / "MAPPO/mappo_rnn_smax.py"))["make_train"](config)


def pqn_vdn(scenario: str, timed: Callable[[Schedule, float], Schedule], log: Log) -> Any:
    import optax
    import wandb

    config = _config("QLearning/config/alg/pqn_vdn_rnn_smax.yaml") | {"MAP_NAME": scenario}
    updates, linear = _updates(config), optax.linear_schedule
    # The script logs unless this says "disabled". Nothing but `log` hears it.
    config |= {"WANDB_MODE": "offline", "TEST_INTERVAL": 1.5 / updates}

    def schedule(first: float, last: float, length: float) -> Schedule:
        is_epsilon = first == config["EPS_START"]  # which falls over a part of all updates
        return timed(linear(first, last, length), updates if is_epsilon else length)

    optax.linear_schedule = schedule
    wandb.log = lambda line, step: log(
        float(line["test_returned_won_episode"]), int(line["env_step"])
    )
    script = runpy.run_path(str(BASELINES / "QLearning/pqn_vdn_rnn.py"))
    return script["make_train"](config, script["env_from_config"](config)[0])


def main(learner: str, scenario: str, seed: int, seconds: float) -> None:
    curve, deadline = [], STARTED + seconds

    def finish() -> NoReturn:
        print(json.dumps(curve), flush=True)
        os._exit(0)  # the script is one compiled call, which nothing else can end

    alarm = threading.Timer(deadline - time.monotonic(), finish)
    alarm.daemon = True
    alarm.start()

    import jax
    import numpy as np

    began = functools.cache(time.monotonic)  # when a schedule was first read

    def timed(schedule: Schedule, length: float) -> Schedule:
        def advanced(count: Any) -> Any:
            first = began()
            share = (time.monotonic() - first) / max(deadline - first, 1e-3)
            return np.int32(max(count, min(share, 1) * length))

        count_like = jax.ShapeDtypeStruct((), np.int32)
        return lambda count: schedule(jax.pure_callback(advanced, count_like, count))

    def log(won: float, steps: int) -> None:
        curve.append([time.monotonic() - STARTED, won, steps])

    train = {"mappo": mappo, "pqn-vdn": pqn_vdn}[learner](scenario, timed, log)

    @jax.jit
    def run(key: Any) -> None:
        train(key)  # whose result would hold the metrics of every step

    run(jax.random.PRNGKey(seed))
    jax.effects_barrier()
    alarm.cancel()
    finish()


def _config(name: str) -> dict[str, Any]:
    from omegaconf import OmegaConf

    return OmegaConf.to_container(OmegaConf.load(BASELINES / name))


def _updates(config: dict[str, Any]) -> float:
    return config["TOTAL_TIMESTEPS"] // config["NUM_STEPS"] // config["NUM_ENVS"]


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))

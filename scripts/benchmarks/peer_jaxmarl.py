"""Env steps/s of JaxMARL's recurrent MAPPO on a SMAX map, with its own script and settings.

The script logs once for each rollout, and the rate is that of the median time between two logs.
"""

import itertools
import json
import runpy
import statistics
import sys
import time
from pathlib import Path

import jax
import wandb
from omegaconf import OmegaConf

BASELINE = Path(sys.prefix, "source", "baselines", "MAPPO")


def main(scenario: str, rollouts: int) -> None:
    config = OmegaConf.to_container(
        OmegaConf.load(BASELINE / "config/mappo_homogenous_rnn_smax.yaml")
    )
    steps, times = config["NUM_ENVS"] * config["NUM_STEPS"], []
    config |= {"MAP_NAME": scenario, "TOTAL_TIMESTEPS": (rollouts + 1) * steps}
    wandb.log = lambda _: times.append(time.perf_counter())
    train = runpy.run_path(str(BASELINE / "mappo_rnn_smax.py"))["make_train"](config)
    jax.block_until_ready(jax.jit(train)(jax.random.PRNGKey(0)))
    jax.effects_barrier()
    seconds = statistics.median(b - a for a, b in itertools.pairwise(times))
    print(json.dumps({"rate": steps / seconds, "jax": jax.__version__}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

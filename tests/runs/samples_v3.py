"""How the frozen run of format 3 was made, and how its action is read."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import maqac
from maqac import envs

TASK = "mamujoco-reacher-2x1"


def action(folder):
    obs = envs.make(TASK).reset_to(np.array([0.1, -0.2, 0.1, 0.1]), np.zeros(4))[1].obs
    return maqac.load(folder)(jax.random.key(0), obs)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    tiny = {"actor_width": 8, "critic_width": 8, "num_envs": 2, "batch_size": 8, "replay_size": 40}
    new = {"actor_average": 20, "rate_half_life": 100.0, "precision": "bfloat16"}
    maqac.train(TASK, out=root / "run", steps=200, eval_episodes=2, **tiny, **new)
    (root / "action.json").write_text(json.dumps(action(root / "run").tolist()) + "\n")

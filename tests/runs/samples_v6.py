"""How the frozen run of format 6 was made, and how its actions are read."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import maqac
from maqac import envs
from tests.runs.samples_v3 import TASK


def action(folder, step):
    obs = envs.make(TASK).reset_to(np.array([0.1, -0.2, 0.1, 0.1]), np.zeros(4))[1].obs
    return maqac.load(folder, checkpoint=step)(jax.random.key(0), obs)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    tiny = {"actor_width": 8, "critic_width": 8, "num_envs": 2, "batch_size": 8, "replay_size": 40}
    new = {"critic_bins": 11, "eval_every": 150, "precision": "float32"}
    result = maqac.train(TASK, out=root / "run", steps=200, eval_episodes=2, **tiny, **new)
    actions = {x["step"]: action(root / "run", x["step"]).tolist() for x in result.history}
    (root / "actions.json").write_text(json.dumps(actions) + "\n")

"""How the frozen run of format 5 was made, and how its values are read."""

import json
import sys
from pathlib import Path

import numpy as np

import maqac
from maqac.envs import Observation
from maqac.learners.observations import as_batch


def values(folder):
    policy, seen = maqac.load(folder), np.sin(np.arange(3 * 75, dtype=np.float32)).reshape(3, 75)
    obs = Observation(seen, seen[:1, :72], np.ones((3, 8), bool), np.ones(3, bool))
    obs = as_batch(policy.normalizer.observation(obs))
    return policy.learner.team.actor(policy.learner.average, obs)["logit"][0]


if __name__ == "__main__":
    root = Path(sys.argv[1])
    tiny = {"actor_width": 8, "critic_width": 8, "entity_width": 4, "mixer_width": 2}
    few = {"num_envs": 2, "batch_size": 8, "replay_size": 12, "eval_episodes": 2}
    maqac.train("smax-3m", "qmix", out=root / "run", steps=200, **tiny, **few)
    (root / "values.json").write_text(json.dumps(values(root / "run").tolist()) + "\n")

"""How the frozen run of format 4 was made."""

import json
import sys
from pathlib import Path

import maqac
from tests.runs.samples_v3 import TASK, action

if __name__ == "__main__":
    root = Path(sys.argv[1])
    tiny = {"actor_width": 8, "critic_width": 8, "num_envs": 2, "batch_size": 8, "replay_size": 40}
    new = {"preset": "accelerator", "deterministic": True, "precision": "tensorfloat32"}
    maqac.train(TASK, out=root / "run", steps=200, eval_episodes=2, **tiny, **new)
    (root / "action.json").write_text(json.dumps(action(root / "run").tolist()) + "\n")

"""How the frozen policy files were made, and how their actions are read."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np

import maqac
from tests.deployment.policies import random_policy


def actions(path):
    act = maqac.load(path).controller()
    return [act(np.sin(np.arange(3, dtype=np.float32) + step)).tolist() for step in range(3)]


if __name__ == "__main__":
    root = Path(sys.argv[1])
    env = maqac.envs.from_gymnasium(lambda: gymnasium.make("Pendulum-v1"), workers=0)
    tiny = maqac.MASAC(
        actor_width=8, actor_depth=1, critic_width=2, critic_depth=1, twin_critic=False
    )
    policy = random_policy(env, tiny, history=2)
    maqac.save(policy, root / "policy.npz")
    (root / "actions.json").write_text(json.dumps(actions(root / "policy.npz")) + "\n")

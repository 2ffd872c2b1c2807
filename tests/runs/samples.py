"""How the frozen runs of format 2 were made, and how their actions are read."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import maqac
from maqac import envs, rollout
from tests.learners.test_images import Spot

KEY = jax.random.key(0)


def sweep_actions(folder):
    env, policy = envs.make("mamujoco-reacher-2x1"), maqac.load(folder, cell=3)
    state, timestep = env.reset_to(np.array([0.1, -0.2, 0.1, 0.1]), np.zeros(4))
    history, action = policy.reset(timestep.obs), np.full((2, 1), 0.5, np.float32)
    return policy(KEY, policy.push(history, action, env.step(KEY, state, action)[1]))


def clone_actions(folder):
    state = {"cue": np.array([-0.3, 0.4], np.float32), "step": np.int32(0)}
    return maqac.load(folder)(KEY, Spot().timestep(state, np.zeros(2)).obs)


ACTORS = {"sweep": sweep_actions, "clone": clone_actions}

if __name__ == "__main__":
    root = Path(sys.argv[1])
    tiny = {"actor_width": 8, "eval_episodes": 2, "num_envs": 2, "batch_size": 8}
    maqac.train(
        "mamujoco-reacher-2x1",
        out=root / "sweep",
        steps=200,
        seeds=2,
        sweep={"tau": [0.01, 0.1]},
        history=2,
        critic_width=8,
        replay_size=40,
        **tiny,
    )
    data = rollout.collect(KEY, Spot(), lambda key, obs: obs.global_state.T, steps=12)
    maqac.train(Spot(), "bc", out=root / "clone", data=data, steps=40, encoder_width=2, **tiny)
    actions = {name: act(root / name).tolist() for name, act in ACTORS.items()}
    (root / "actions.json").write_text(json.dumps(actions) + "\n")

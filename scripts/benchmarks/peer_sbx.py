"""SBX's SAC with its defaults on HalfCheetah-v4: points of seconds, return and steps.

The clock starts after the imports. The actor is only copied while it runs, and is scored later.
"""

import json
import sys
import time
from typing import Any

import gymnasium
import jax
from sbx import SAC
from stable_baselines3.common.evaluation import evaluate_policy

TASK, POINTS = "HalfCheetah-v4", 10


def main(seconds: float) -> None:
    start, copies = time.monotonic(), []
    model = SAC("MlpPolicy", gymnasium.make(TASK), seed=0)

    def copy_if_due(*_: Any) -> bool:
        if (elapsed := time.monotonic() - start) >= seconds * (len(copies) + 1) / POINTS:
            copies.append((elapsed, jax.device_get(model.policy.actor_state), model.num_timesteps))
        return len(copies) < POINTS

    model.learn(10**9, callback=copy_if_due)
    env, curve = gymnasium.make(TASK), []
    env.reset(seed=1)
    for elapsed, actor, steps in copies:
        model.policy.actor_state = jax.device_put(actor)
        episodes = 10 if len(curve) == POINTS - 1 else 3
        mean, _ = evaluate_policy(model, env, n_eval_episodes=episodes, warn=False)
        curve.append((elapsed, float(mean), steps))
    print(json.dumps({"curve": curve, "device": jax.devices()[0].device_kind}))


if __name__ == "__main__":
    main(float(sys.argv[1]))

"""SBX's SAC with its defaults on Pendulum-v1: seconds and return, every 1,000 steps up to a goal.

The clock includes the imports, and stands still during evaluations.
"""

import json
import sys
import time


def main(seed: int, steps: int, goal: float) -> None:
    start, curve = time.monotonic(), []
    import gymnasium
    from sbx import SAC
    from stable_baselines3.common.evaluation import evaluate_policy

    model, env = SAC("MlpPolicy", "Pendulum-v1", seed=seed), gymnasium.make("Pendulum-v1")
    env.reset(seed=seed + 1)
    while model.num_timesteps < steps and not (curve and curve[-1][1] >= goal):
        model.learn(1000, reset_num_timesteps=False)
        paused = time.monotonic()
        curve.append((paused - start, float(evaluate_policy(model, env, 10, warn=False)[0])))
        start += time.monotonic() - paused
    print(json.dumps(curve))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))

"""Updates per second of DI-engine's multi-agent SAC, with the networks of its Ant settings."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from ding.model import ContinuousMAQAC
from ding.policy import SACPolicy
from ding.policy.common_utils import default_preprocess_learn

AGENTS, BATCH, WIDTH = 2, 256, 256


def observation() -> dict[str, Any]:
    return {"agent_state": torch.randn(AGENTS, 12), "global_state": torch.randn(AGENTS, 17)}


def median_time(function: Callable[[], Any], seconds: float) -> float:
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(seconds: float) -> None:
    config = SACPolicy.default_config()
    config.update(multi_agent=True, cuda=torch.cuda.is_available())
    config.model.update(action_shape=3, twin_critic=True, action_space="reparameterization")
    config.learn.update(
        batch_size=BATCH,
        learning_rate_q=1e-3,
        learning_rate_policy=1e-3,
        learning_rate_alpha=3e-4,
        target_theta=0.005,
        auto_alpha=True,
    )
    model = ContinuousMAQAC(
        *(12, 17, 3, "reparameterization", True),
        actor_head_hidden_size=WIDTH,
        critic_head_hidden_size=WIDTH,
    )
    learner = SACPolicy(config, model=model, enable_field=["learn"]).learn_mode
    # Its learner takes a list of transitions, as its replay gives them.
    batch = [
        {
            "obs": observation(),
            "next_obs": observation(),
            "action": torch.randn(AGENTS, 3).tanh(),
            "reward": torch.ones(1),
            "done": False,
        }
        for _ in range(BATCH)
    ]
    for _ in range(5):
        learner.forward(batch)
    update = median_time(lambda: learner.forward(batch), seconds)
    stacking = median_time(lambda: default_preprocess_learn(batch), seconds / 10)
    device = "cuda" if config.cuda else "cpu"
    print(json.dumps({"rate": 1 / update, "stacking_share": stacking / update, "device": device}))


if __name__ == "__main__":
    main(float(sys.argv[1]))

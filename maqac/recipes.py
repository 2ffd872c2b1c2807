"""The tables of tuned settings, and each task's best learner. `tuned.py` applies them."""

from typing import Any

from maqac_envs.smax import MAPS

_DISCRETE: dict[str, Any] = {
    "num_envs": 64,
    "updates_per_step": 2,
    "critic_action": "own",
    "critic_sees_agent_state": True,
}
_LARGE_SMAX = _DISCRETE | {
    "updates_per_step": 1,
    "n_step": 5,
    "tau": 0.02,
    "target_entropy_fraction": 0.2,
}
# On a CPU, collecting and learning then take about as long as each other.
_ROBOT: dict[str, Any] = {
    "num_envs": 128,
    "updates_per_step": 8,
    "precision": "bfloat16",
    "actor_average": 2000,
}
# Without the slow fall from a high temperature, a third of the seeds settle on a slow gait.
_CHEETAH = _ROBOT | {
    "ramp_steps": 600_000,
    "tau": 0.12,
    "rate_half_life": 60_000.0,
    "initial_temperature": 0.3,
    "temperature_lr": 4e-4,
    "target_entropy_per_dim": -0.8,
}
# Noise makes it jump, and land on its back.
_ANT: dict[str, Any] = {
    "ramp_steps": 1_000_000,
    "gamma": 0.98,
    "actor_lr": 1e-3,
    "initial_temperature": 0.02,
    "target_entropy_per_dim": -1.2,
}
# Dear physics, or a gait that is hard to find, takes more updates for each step.
_THOROUGH = _ROBOT | {"num_envs": 64, "replay_size": 200_000, "rate_half_life": 40_000.0}
# With less noise, it learns to stand still.
_HOPPER = _THOROUGH | {"target_entropy_per_dim": 0.0}
# A fall does not end an episode, so long ones would fill the replay from the ground.
_UPRIGHT: dict[str, Any] = {"ramp_steps": 2_000_000, "gamma": 0.98, "n_step": 5}

TUNED: dict[str, dict[str, Any]] = {
    "mujoco-inverted-pendulum": {"ramp_steps": 400_000},
    "mujoco-reacher": {"gamma": 0.95},
    "mujoco-pusher": {"gamma": 0.95},
    "mujoco-halfcheetah": _CHEETAH,
    "mujoco-ant": _ANT | {"tau": 0.02, "critic_lr": 1e-3},
    "mujoco-hopper": _HOPPER | _UPRIGHT | {"ramp_steps": 1_000_000},
    "mujoco-walker": _UPRIGHT,
    # With one actor for both legs, some seeds settle on a slow gait.
    "mamujoco-halfcheetah-2x3": _CHEETAH | {"share_actor": False},
    # With 3-step returns, many seeds settle on a hopping gait that ends in a fall.
    "mamujoco-ant-4x2": _THOROUGH | _ANT | {"n_step": 1, "share_actor": False},
    "mamujoco-hopper-3x1": _HOPPER | {"n_step": 10, "share_actor": False},
    "mamujoco-walker-2x3": {
        **_ROBOT,
        "n_step": 5,
        "replay_size": 400_000,
        "rate_half_life": 40_000.0,
        "initial_temperature": 0.05,
        "share_actor": False,
    },
    "smax-3m": _DISCRETE | {"n_step": 2, "gamma": 0.95},
    "smax-2s3z": _LARGE_SMAX,
    "smax-3s5z": _LARGE_SMAX | {"replay_size": 50_000},
    "smax-5m_vs_6m": _LARGE_SMAX,
    "mpe-simple-spread": _DISCRETE | {"gamma": 0.9, "value_per": "team"},
    # A slot means nothing, so nothing may depend on it. The observation is scaled already.
    "traffic": {
        "agent_id": False,
        "critic_action": "own",
        "normalize_observations": False,
        "num_envs": 8,
        "batch_size": 32,
        "replay_size": 20_000,
        "warmup_steps": 1600,
    },
}

# For a learner that asks for `Sequences`, these go on top of the above.
TUNED_WITH_MEMORY: dict[str, dict[str, Any]] = {
    "smax-3m": {"sequence_length": 8, "burn_in": 4, "memory_width": 32, "actor_average": 1000},
}

# With the default bonus for entropy, the team settles early on tactics that lose one fight in five.
_SMAX_ON_POLICY: dict[str, Any] = {
    "num_envs": 64,
    "entropy_weight": 0.03,
    "actor_lr": 2e-3,
    "critic_lr": 2e-3,
    "rate_half_life": 4000.0,
}

# For a learner that asks for `Rollouts`, these take the place of the above.
TUNED_ON_POLICY: dict[str, dict[str, Any]] = {
    "mamujoco-halfcheetah-2x3": {"num_envs": 64},
    "smax-3m": _SMAX_ON_POLICY,
    "smax-2s3z": _SMAX_ON_POLICY,
    "smax-3s5z": _SMAX_ON_POLICY,
    "smax-5m_vs_6m": _SMAX_ON_POLICY,
    "traffic": {"agent_id": False, "normalize_observations": False, "num_envs": 8},
}


_BATTLES = [f"smax-{name}" for name in MAPS]
# These had masac for their default before there was a better learner, and keep it.
_FIRST_BATTLES = ("smax-3m", "smax-2s3z", "smax-3s5z", "smax-5m_vs_6m")

BEST_LEARNER = {id: "qmix" for id in _BATTLES if id not in _FIRST_BATTLES}

# With a discount of 0.99, the value of fleeing feeds on its own errors, and nobody fights.
_SMAX_VALUES: dict[str, Any] = {
    "network": "entities",
    "num_envs": 128,
    "updates_per_step": 1,
    "n_step": 2,
    "replay_size": 50_000,
    "warmup_steps": 1280,
    "gamma": 0.97,
    "tau": 0.1,
    "final_epsilon": 0.02,
    "epsilon_updates": 1000.0,
}

# For VDN and QMIX, these take the place of `TUNED`.
TUNED_FOR_VALUES: dict[str, dict[str, Any]] = dict.fromkeys(_BATTLES, _SMAX_VALUES)

# For an off-policy actor-critic that can read the task's entities, these take the place of `TUNED`.
TUNED_WITH_ENTITIES: dict[str, dict[str, Any]] = {}

# For a task whose discrete actions were swapped for continuous ones, these take the place of all.
TUNED_CONTINUOUS: dict[str, dict[str, Any]] = {}

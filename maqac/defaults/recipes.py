"""The tables of tuned settings, and each task's best learner. `tuned.py` applies them."""

from typing import Any

from maqac_envs.adapters.jaxmarl_tasks import RECIPES
from maqac_envs.smax import MAPS

_BATTLES = [f"smax-{name}" for name in MAPS]
_KITCHENS = [id for id in RECIPES if id.startswith("overcooked-")]
_SMALL_BATTLES = ("smax-3m", "smax-2s3z", "smax-3s5z", "smax-5m_vs_6m")
_CROWDS = ("smax-25m", "smax-27m_vs_30m", "smax-smacv2_20_units")
_CROWDED: dict[str, Any] = {"replay_size": 10_000}  # since one of their rows has up to 80 kB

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
    "actor_average": 500,
}
# On a CPU, collecting and learning then take about as long as each other.
_ROBOT: dict[str, Any] = {
    "num_envs": 128,
    "updates_per_step": 8,
    "precision": "bfloat16",
    "actor_average": 2000,
}
# Without the slow fall from a high temperature, a third of the seeds settle on a slow gait.
# It has no falls to be wary of, so one critic with bins will do, and leaves time for more updates.
_CHEETAH = _ROBOT | {
    "ramp_steps": 600_000,
    "tau": 0.12,
    "rate_half_life": 60_000.0,
    "initial_temperature": 0.3,
    "temperature_lr": 4e-4,
    "target_entropy_per_dim": -1.2,
    "critic_bins": 51,
    "twin_critic": False,
    "actor_width": 128,
    "actor_delay": 4,
    "n_step": 4,
}
# With one actor for both legs, some seeds settle on a slow gait.
_CHEETAH_SPLIT = _CHEETAH | {"share_actor": False}
# With six agents and the small critic, most seeds still do.
_CHEETAH_JOINTS = _CHEETAH_SPLIT | {"actor_width": 64, "critic_width": 256, "critic_depth": 3}
# Dear physics, or a gait that is hard to find, takes more updates for each step.
_THOROUGH = _ROBOT | {"num_envs": 64, "replay_size": 200_000, "rate_half_life": 40_000.0}
# Noise makes it jump, and land on its back. A critic without bins never learns to avoid that.
_ANT = _THOROUGH | {
    "critic_bins": 101,
    "ramp_steps": 400_000,
    "actor_lr": 1e-3,
    "initial_temperature": 0.02,
    "target_entropy_per_dim": -1.2,
}
_ANT_SPLIT = _ANT | {"n_step": 2, "share_actor": False}
_WALKER_SPLIT = _ROBOT | {
    "critic_bins": 51,
    "n_step": 5,
    "replay_size": 400_000,
    "rate_half_life": 40_000.0,
    "initial_temperature": 0.05,
    "share_actor": False,
}
# A good stroke begins by going backwards, and pays only long afterwards.
_SWIMMER = _ROBOT | {
    "updates_per_step": 4,
    "gamma": 0.999,
    "n_step": 10,
    "replay_size": 400_000,
    "share_actor": False,
}
# A wave runs down the body if all its segments follow one rule. The head's swaying hides the
# progress that this makes, except over many steps.
_LONG_SWIMMER = _ROBOT | {
    "updates_per_step": 4,
    "gamma": 0.999,
    "n_step": 25,
    "replay_size": 200_000,
    "agent_id": False,
    "twin_critic": False,
    "critic_width": 256,
    "actor_width": 32,
    "actor_lr": 1e-3,
    "actor_average": 300,
    "initial_temperature": 0.05,
    "target_entropy_per_dim": 0.0,
}
_HUMANOID = _THOROUGH | {
    "updates_per_step": 4,
    "critic_bins": 101,
    "n_step": 5,
    "actor_lr": 1e-3,
    "initial_temperature": 0.02,
    "share_actor": False,
}
# With less noise, it learns to stand still.
_HOPPER = _THOROUGH | {"critic_bins": 51, "target_entropy_per_dim": 0.0}
# With a discount of 0.99, hopping faster pays for falling sooner, and some seeds come to do that.
# With 0.997, it stands still for a long time.
_HOPPER_SPLIT = _HOPPER | {
    "gamma": 0.993,
    "n_step": 10,
    "replay_size": 500_000,
    "share_actor": False,
}
# A fall does not end an episode, so long ones would fill the replay from the ground.
_UPRIGHT: dict[str, Any] = {"ramp_steps": 1_000_000, "n_step": 5}
_WALKER = _THOROUGH | _UPRIGHT | {"gamma": 0.98, "critic_bins": 51, "initial_temperature": 0.05}
# Noise that keeps a gait supple makes a hand miss its mark.
_PUSHER = _THOROUGH | {
    "gamma": 0.95,
    "initial_temperature": 0.02,
    "target_entropy_per_dim": -1.2,
}

TUNED: dict[str, dict[str, Any]] = {
    "mujoco-inverted-pendulum": {"ramp_steps": 400_000},
    "mujoco-reacher": {"gamma": 0.95},
    "mujoco-pusher": _PUSHER,
    "mujoco-halfcheetah": _CHEETAH,
    "mujoco-ant": _ANT | {"ramp_steps": 200_000, "gamma": 0.98, "n_step": 1, "critic_width": 256},
    "mujoco-hopper": _HOPPER | _UPRIGHT,
    "mujoco-walker": _WALKER,
    **{f"mamujoco-halfcheetah-{split}": _CHEETAH_SPLIT for split in ("2x3", "3x2")},
    "mamujoco-halfcheetah-6x1": _CHEETAH_JOINTS,
    **{f"mamujoco-ant-{split}": _ANT_SPLIT for split in ("2x4", "2x4d", "4x2", "8x1")},
    "mamujoco-hopper-3x1": _HOPPER_SPLIT,
    "mamujoco-walker-2x3": _WALKER_SPLIT,
    "mamujoco-walker-6x1": _WALKER_SPLIT,
    "mamujoco-reacher-2x1": {"gamma": 0.95},
    "mamujoco-pusher-3p": _PUSHER,
    "mamujoco-swimmer-2x1": _SWIMMER,
    "mamujoco-swimmer-10x2": _LONG_SWIMMER,
    "mamujoco-humanoid-9-8": _HUMANOID,
    "mamujoco-humanoidstandup-9-8": _HUMANOID,
    # A row has 25 kB if all the agents see the full state.
    "mamujoco-humanoid-17x1": _HUMANOID | {"replay_size": 50_000},
    "smax-3m": _DISCRETE | {"n_step": 2, "gamma": 0.95, "actor_average": 1000},
    "smax-2s3z": _LARGE_SMAX,
    "smax-3s5z": _LARGE_SMAX | {"replay_size": 50_000},
    "smax-5m_vs_6m": _LARGE_SMAX,
    **{
        id: _LARGE_SMAX | (_CROWDED if id in _CROWDS else {"replay_size": 50_000})
        for id in _BATTLES
        if id not in _SMALL_BATTLES
    },
    "mpe-simple-spread": _DISCRETE | {"gamma": 0.9, "value_per": "team"},
    # Any `Robot` of the user's. What else helped one of our robots hindered another.
    "robot": _ROBOT | {"num_envs": 64, "rate_half_life": 40_000.0, "critic_bins": 51},
    # Any env on the host. Its steps are dear, so each is learned from twice as often.
    "host": {"num_envs": 16, "warmup_steps": 1024},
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
    "traffic-each": {"agent_id": False, "normalize_observations": False},
}

# For a learner that asks for `Sequences`, these go on top of any other table.
TUNED_WITH_MEMORY: dict[str, dict[str, Any]] = {
    "smax-3m": {"sequence_length": 8, "burn_in": 4, "memory_width": 32},
}

_BATTLE_ON_POLICY: dict[str, Any] = {
    "network": "entities",
    "num_envs": 128,
    "rollout_steps": 16,
    "epochs": 1,
    "minibatches": 8,
    "gamma": 0.98,
    "gae_lambda": 0.8,
    "entropy_weight": 0.01,
    "critic_width": 64,
    "actor_lr": 3e-3,
    "critic_lr": 3e-3,
    "rate_half_life": 10_000.0,
}

# For a learner that asks for `Rollouts`, these take the place of `TUNED`.
TUNED_ON_POLICY: dict[str, dict[str, Any]] = {
    "mamujoco-halfcheetah-2x3": {"num_envs": 64},
    **dict.fromkeys(_BATTLES, _BATTLE_ON_POLICY),
    "traffic": {"agent_id": False, "normalize_observations": False, "num_envs": 8},
    "traffic-each": {"agent_id": False, "normalize_observations": False},
}

# Scaled rewards would make the weight of a collision depend on how rare collisions are.
_DRIVER: dict[str, Any] = {
    "normalize_rewards": False,
    "penalty_weight": 20.0,
    "gamma": 0.98,
    "actor_lr": 3e-4,
    "initial_temperature": 0.01,
    "rate_half_life": 20_000.0,
    "actor_average": 3000,
}

# A gait is so easy to tell from a stumble that a free discriminator's reward is flat.
_GAIT: dict[str, Any] = {"gradient_penalty": 3.0, "rate_half_life": 40_000.0}

# GAIL leaves out what was tuned for a task's own reward. With a ramp, it would also meet nothing
# but the starts of episodes, which are easy to tell from the data.
NOT_FOR_GAIL = (
    *("gamma", "n_step", "tau", "actor_delay"),
    *("initial_temperature", "temperature_lr", "ramp_steps"),
)

# For GAIL, these go on top of the rest of `TUNED`.
TUNED_FOR_GAIL: dict[str, dict[str, Any]] = {
    **{id: _GAIT for id in TUNED if "halfcheetah" in id},
    "traffic": _DRIVER,
    "traffic-each": _DRIVER | {"num_envs": 64, "updates_per_step": 2, "replay_size": 200_000},
}

_BATTLE: dict[str, Any] = {
    "network": "entities",
    "entity_width": 16,
    "num_envs": 64,
    "updates_per_step": 1,
    "batch_size": 64,
    "n_step": 2,
    "replay_size": 50_000,
    "warmup_steps": 1280,
    "tau": 0.1,
    "rate_half_life": 10_000.0,
}
# Smaller batches make more updates in a minute.
_CROWD = _CROWDED | {"num_envs": 32, "batch_size": 32}
# Each agent values its own actions from what it sees, and the team's value is the sum. The lower
# of two such sums is far too low.
_SOFT: dict[str, Any] = {
    "num_envs": 128,
    "updates_per_step": 1,
    "n_step": 2,
    "replay_size": 50_000,
    "warmup_steps": 1280,
    "gamma": 0.98,
    "tau": 0.1,
    "rate_half_life": 10_000.0,
    "actor_average": 500,
    "critic_width": 64,
    "critic_action": "own",
    "critic_sees_global_state": False,
    "team_value": "sum",
    "pessimism": 0.3,
    "entropy_in_target": False,
    "target_entropy_fraction": 0.1,
    "final_epsilon": 0.02,
    "epsilon_updates": 1000.0,
}
_SOFT_BATTLE = _SOFT | {"network": "entities"}

# For the soft learners, these take the place of `TUNED`, unless they name a network that is unfit.
TUNED_FOR_SOFT: dict[str, dict[str, Any]] = {
    **dict.fromkeys(_BATTLES, _SOFT_BATTLE),
    **dict.fromkeys(
        ("smax-10m_vs_11m", "smax-smacv2_10_units"),
        _SOFT_BATTLE | {"num_envs": 64, "batch_size": 64},
    ),
    **dict.fromkeys(_CROWDS, _SOFT_BATTLE | _CROWD | {"entity_width": 16}),
    **dict.fromkeys(_KITCHENS, _SOFT),
}
# With random units, the values often run away at the start, and the actor never recovers.
TUNED_FOR_SOFT |= {
    id: x | {"value_limit": 20} for id, x in TUNED_FOR_SOFT.items() if "smacv2" in id
}

# For a task whose discrete actions were swapped for continuous ones, these do.
TUNED_CONTINUOUS: dict[str, dict[str, Any]] = {
    "mpe-simple-spread": {
        "num_envs": 64,
        "updates_per_step": 2,
        "n_step": 1,
        "gamma": 0.9,
        "tau": 0.2,
        "value_per": "team",
        "actor_depth": 3,
        "critic_depth": 3,
        "twin_critic": False,
        "actor_lr": 3e-3,
        "critic_lr": 3e-3,
        "rate_half_life": 10_000.0,
        "target_entropy_per_dim": -1.0,
        "actor_average": 500,
    }
}

# With a discount of 0.99, the value of fleeing feeds on its own errors, and nobody fights.
_VALUES = _BATTLE | {"gamma": 0.97, "final_epsilon": 0.02, "epsilon_updates": 1000.0}
_WIDE = _VALUES | {"entity_width": 32, "num_envs": 128, "batch_size": 128}
_RANDOM = {"entity_width": 32, "actor_lr": 3e-3, "rate_half_life": 4000.0, "actor_average": 1000}
# Outnumbered marines win by tactics that pay late. With 0.97 they stay at a fifth of the battles.
_MARINES = _VALUES | {"gamma": 0.99}

# For VDN and QMIX, these take the place of `TUNED`.
TUNED_FOR_VALUES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("smax-3m", "smax-2s3z", "smax-3s5z", "smax-8m"), _VALUES),
    "smax-5m_vs_6m": _MARINES | {"num_envs": 128, "batch_size": 128},
    "smax-10m_vs_11m": _MARINES,
    **dict.fromkeys(("smax-25m", "smax-27m_vs_30m"), _VALUES | _CROWD),
    **dict.fromkeys(("smax-3s_vs_5z", "smax-6h_vs_8z", "smax-3s5z_vs_3s6z"), _WIDE),
    "smax-smacv2_5_units": _WIDE | _RANDOM,
    "smax-smacv2_10_units": _VALUES | _RANDOM,
    "smax-smacv2_20_units": _VALUES | _CROWD,
}


def host_discount(max_steps: int | None) -> float:
    """For an off-policy learner on the host: it looks about a fifth of an episode ahead."""
    return min(max(1 - 5 / max_steps, 0.9), 0.99) if max_steps else 0.99


# The default learner, where that is not masac.
BEST_LEARNER = {
    **{id: "qmix" for id in _BATTLES if id not in _SMALL_BATTLES},
    "smax-10m_vs_11m": "vdn",
}

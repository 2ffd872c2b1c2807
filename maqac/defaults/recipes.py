"""Each learner's defaults. They follow from what an env tells about itself, and not from its id."""

import dataclasses
from typing import Any

import jax

from maqac.experience import Experience, Rollouts, Sequences
from maqac.learners import BC, FACMAC, GAIL, HAPPO, HASAC, ISAC, MADDPG, MASAC, QMIX, Algorithm
from maqac.networks.images import SMALL_IMAGE, is_image
from maqac_envs import EnvSpec
from maqac_envs.types import ArrayTree

Settings = dict[str, Any]

# A replay takes the usual bytes at most, or the larger number if it would then have few rows.
_USUAL_BYTES, _REPLAY_BYTES, _FEW_ROWS = 250e6, 800e6, 50_000
_PICTURE_BYTES = 400e6  # of a replay, since their programs take much memory to compile
_LARGE_TEAM, _CROWD = 10, 20  # agents
_SHORT = 200  # steps of an episode
_FEW_JOINTS = 6  # numbers in the whole team's action

# With other values for these, the learner would be another method.
_DEFINING: dict[type[Algorithm], tuple[str, ...]] = {
    FACMAC: ("critic_bins",),
    HAPPO: ("share_actor",),
    HASAC: ("share_actor",),
    ISAC: ("critic_action",),
    MADDPG: ("actor_delay",),
}

# The few values that follow from a task's id.
BY_TASK: dict[str, Settings] = {
    # A good stroke begins by going backwards. With 0.99, a swimmer holds a pose.
    "mamujoco-swimmer-2x1": {"gamma": 0.999},
    "mamujoco-swimmer-10x2": {"gamma": 0.999},
}
# GAIL's, measured on a real roundabout. Without the fines, it drives no better than a clone.
FOR_GAIL_BY_TASK: dict[str, Settings] = {
    "traffic": {
        "penalty_weight": 20.0,
        "gradient_penalty": 0.0,
        "actor_lr": 3e-4,
        "initial_temperature": 0.01,
    }
}


@dataclasses.dataclass(frozen=True)
class Facts:
    """All that a recipe may know of an env."""

    spec: EnvSpec
    on_host: bool
    row_bytes: int  # of one step's observation
    has_images: bool
    has_pictures: bool = False  # the agents see an image that is too large to be a grid
    sees_stills: bool = False  # they see nothing but single pictures, which show no motion
    has_plain_state: bool = False  # the global state is free of images

    @classmethod
    def of(cls, spec: EnvSpec, states: ArrayTree, *, on_host: bool) -> "Facts":
        """`states` has the shapes of an `agent_state` and a `global_state`."""
        leaves, (own, shared) = jax.tree.leaves(states), map(jax.tree.leaves, states)
        pictures = [x for x in own if is_image(x, 1) and min(x.shape[-2:]) >= SMALL_IMAGE]
        stills = [x for x in pictures if x.shape[1:-2] in ((1,), (3,))]
        return cls(
            spec,
            on_host,
            row_bytes=max(sum(x.size * x.dtype.itemsize for x in leaves), 1),
            has_images=any(is_image(x, 1) for x in leaves),
            has_pictures=bool(pictures),
            sees_stills=len(stills) == len(own),
            has_plain_state=not any(is_image(x, 1) for x in shared),
        )


def recipe(learner: Algorithm, env: Facts, task: str | None = None) -> Settings:
    """The settings of the trainer and of `learner`, each of which takes those that it has."""
    experience = learner.experience()
    experience = getattr(experience, "own", experience)
    if isinstance(learner, BC):
        found: Settings = {"batch_size": 32} if env.spec.num_agents >= _CROWD else {}
    elif isinstance(experience, Rollouts):
        found = _on_policy(env)
    else:
        found = _discrete(learner, env) if env.spec.discrete else _continuous(env)
        found |= _within_means(found, env)
        if isinstance(learner, GAIL):
            found = _for_imitation(found, env) | FOR_GAIL_BY_TASK.get(task or "", {})
        else:
            found |= BY_TASK.get(task or "", {})
    if env.has_pictures and learner.reads_images:
        found |= _from_pictures(learner, experience, env)
    if isinstance(experience, Sequences) and not _is_long(env.spec):
        found |= {"sequence_length": 8, "burn_in": 4}
    if env.spec.interchangeable:  # nothing may depend on an agent's slot
        found |= {"agent_id": False, "share_actor": True, "normalize_observations": False}
        found |= {"critic_action": "own"}
    kept = [x for kind, names in _DEFINING.items() if isinstance(learner, kind) for x in names]
    return {name: x for name, x in found.items() if name not in kept}


def _continuous(env: Facts) -> Settings:
    spec, agents = env.spec, env.spec.num_agents
    found: Settings = {
        "num_envs": 64 if agents < _CROWD else 8,
        "updates_per_step": 4,
        "batch_size": 256 if agents <= 4 else 128 if agents < _CROWD else 32,
        "n_step": 2,
        "replay_size": 400_000,
        "gamma": _discount(spec, 5),
        "tau": 0.05,
        "rate_half_life": 40_000.0,
        "weight_decay": 0.01,
        "precondition_every": 128,
        "precision": "bfloat16",
        "actor_width": 128,
        "actor_delay": 4,
        "actor_average": 2000,
        # With one actor for all of a robot's limbs, some seeds settle on a slow gait.
        "share_actor": agents == 1 or agents >= _CROWD or bool(spec.entities),
        "critic_width": 128,
        "critic_bins": 51,
        "initial_temperature": 0.1,
        "temperature_lr": 4e-4,
        "target_entropy_per_dim": -1.0,
    }
    if not spec.terminates:
        # It has no falls to be wary of or to remember, and gains most from precision.
        found |= {"pessimism": 0.0, "replay_size": 150_000}
        found |= {"target_entropy_per_dim": -1.5, "weight_decay": 0.0}
    if _is_long(spec) and spec.terminates:
        # With 0.99, running faster pays for falling sooner. But a robot that sees from the start
        # what a fall costs learns to stand still.
        found |= {"n_step": 4, "gamma": _discount(spec, 5, most=0.993)}
        found |= {"first_horizon": 0.25, "horizon_updates": 20_000}
        if agents * spec.action_size > _FEW_JOINTS:
            # The noise of many joints blurs what a first action earns over so many steps.
            found |= {"n_step": 2, "gamma": _discount(spec, 5, most=0.985)}
            found |= {"first_horizon": 0.5, "horizon_updates": 10_000}
    elif _is_long(spec):
        # Unless it starts far-sighted and at a high temperature, some seeds settle on a slow gait.
        found |= {"first_horizon": 3.0, "horizon_updates": 45_000, "initial_temperature": 0.3}
    if _is_long(spec) and spec.max_steps and not env.on_host:
        # Whole episodes would fill the first replay with lying on the ground.
        found["ramp_steps"] = (200 if spec.terminates else 500) * min(spec.max_steps, 1000)
    if _is_long(spec) and agents * spec.action_size <= 2:
        # Fresh noise at every step cancels out, and a distant goal is never seen.
        found |= {"hold_noise": 32, "warmup_steps": 16 * min(spec.max_steps or 1000, 1000)}
    return found


def _discrete(learner: Algorithm, env: Facts) -> Settings:
    spec, agents = env.spec, env.spec.num_agents
    size = 128 if agents < _LARGE_TEAM else 64 if agents < _CROWD else 32
    found: Settings = {
        "num_envs": size,
        "updates_per_step": 1,
        "batch_size": size,
        "n_step": 2,
        "replay_size": 50_000,
        "warmup_steps": 1280,
        "gamma": _discount(spec, 2),
        "tau": 0.1,
        "rate_half_life": 10_000.0,
        "actor_average": 500,
        "network": "entities" if spec.entities else "mlp",
        "entity_width": 32 if agents < _CROWD else 16,
        "final_epsilon": 0.02,
        "epsilon_updates": 1000.0,
    }
    if isinstance(learner, QMIX):  # whose values feed on their own errors if it looks further
        found["gamma"] = _discount(spec, 3)
    if not isinstance(learner, MASAC):
        return found
    found |= {"critic_width": 64, "target_entropy_fraction": 0.1, "entropy_in_target": False}
    # Unless it is hopeful and far-sighted, an outnumbered team mostly settles on a weak tactic.
    found |= {"pessimism": -0.5, "gamma": _discount(spec, 1), "precondition_every": 128}
    # Untrained critics that look so far ahead feed on their own errors.
    found |= {"first_horizon": 0.1, "horizon_updates": 3000}
    if isinstance(learner, HASAC):  # whose agents must see one another's turns
        return found
    if not (spec.shared_reward or spec.shared_within_teams):
        # What an agent earns may hang on another's action, as a listener's does on a speaker's.
        is_cheap = agents < _LARGE_TEAM and not spec.entities
        found["critic_action"] = "joint" if is_cheap else "own"
        return found | {"critic_sees_agent_state": True}
    # Each agent values its own actions from what it sees, and the team's value is the sum.
    return found | {"critic_action": "own", "critic_sees_global_state": False, "team_value": "sum"}


def _on_policy(env: Facts) -> Settings:
    spec = env.spec
    if not spec.discrete:
        return {"num_envs": 8 if spec.num_agents >= _CROWD else 64}
    found: Settings = {
        "num_envs": 64 if env.on_host else 128,
        "rollout_steps": 16,
        "epochs": 1,
        "minibatches": 8,
        "gamma": _discount(spec, 2),
        "gae_lambda": 0.8,
        "entropy_weight": 0.01,
        "advantage_floor": 0.1,
        "network": "entities" if spec.entities else "mlp",
        "critic_width": 64,
        "actor_lr": 3e-3,
        "critic_lr": 3e-3,
        "rate_half_life": 10_000.0,
    }
    if _is_long(spec):  # a rare reward must reach the many steps that led to it
        found |= {"rollout_steps": 64, "epochs": 2, "gae_lambda": 0.95}
        found |= {"actor_lr": 2e-3, "critic_lr": 2e-3}
    return found


def _from_pictures(learner: Algorithm, experience: Experience, env: Facts) -> Settings:
    found: Settings = {"encoder_kind": "patches"}
    if env.sees_stills and not isinstance(experience, Sequences):
        found["history"] = 3
    if env.has_plain_state:  # from which a critic learns far sooner
        found |= {"critic_sees_global_state": True, "critic_sees_agent_state": False}
    if isinstance(experience, Rollouts):  # whose ratios of probabilities need the same pictures
        return found
    # Learning to see is the slow part, so the actor gets many small updates.
    return found | {"image_shift": 1, "batch_size": 64, "actor_delay": 1}


def _within_means(found: Settings, env: Facts) -> Settings:
    """The sizes for an env whose steps are dear, or whose rows are large."""
    room = _PICTURE_BYTES if env.has_pictures else _REPLAY_BYTES
    rows = min(room / env.row_bytes, max(_USUAL_BYTES / env.row_bytes, _FEW_ROWS))
    sizes = {"replay_size": min(found["replay_size"], max(int(round(rows, -3)), 1000))}
    if env.on_host or env.has_images:
        sizes |= {"num_envs": min(found["num_envs"], 16), "updates_per_step": 4}
        sizes |= {} if "hold_noise" in found else {"warmup_steps": 1024}
    return sizes


def _for_imitation(found: Settings, env: Facts) -> Settings:
    """GAIL keeps its own optimiser, rates and horizon, since its reward moves.

    With a ramp, it would meet nothing but the starts of episodes, which are easy to tell from the
    data. Scaled rewards would make the weight of a fine depend on how rare fines are.
    """
    own = "gamma n_step tau actor_delay initial_temperature temperature_lr ramp_steps critic_bins"
    own += " first_horizon horizon_updates precondition_every"
    found = {name: x for name, x in found.items() if name not in own.split()}
    found["normalize_rewards"] = False
    if env.spec.discrete:  # without a short first horizon, hopeful values would run away
        return found | {"pessimism": 0.3}
    # A gait is so easy to tell from a stumble that a free discriminator's reward is flat.
    return found | {"gradient_penalty": 3.0}


def _discount(spec: EnvSpec, parts: int, most: float = 0.99) -> float:
    """It looks ahead over one of so many `parts` of an episode, and over 10 steps at least."""
    return round(min(max(1 - parts / spec.max_steps, 0.9), most), 3) if spec.max_steps else 0.99


def _is_long(spec: EnvSpec) -> bool:
    return spec.max_steps is None or spec.max_steps > _SHORT

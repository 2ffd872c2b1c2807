"""The settings that several learners have. Each takes those that it needs, with `common`."""

from typing import Any

import flax.struct

from maqac import settings
from maqac.networks.model_base import MAX_BINS, MAX_DEPTH, MAX_WIDTH


def common(name: str, default: Any) -> Any:
    """The field for the setting `name`, with a learner's own `default`."""
    return settings.inherited(_Common, name, default=default)


class _Common(flax.struct.PyTreeNode):
    """Only the ranges and the texts count, and not these defaults."""

    critic_lr: float = settings.real(0, settings.NON_NEGATIVE, "the critics' learning rate")
    critic_width: int = settings.count(
        1, "units in each of a critic's hidden layers", maximum=MAX_WIDTH
    )
    critic_depth: int = settings.count(
        1, "how many hidden layers each critic has", maximum=MAX_DEPTH
    )
    critic_layer_norm: bool = settings.switch(
        True, "apply LayerNorm to each of a critic's hidden layers but the first"
    )
    critic_sees_agent_state: bool = settings.switch(
        False, "give the critics the agents' own observations as well as the global state"
    )
    critic_sees_global_state: bool = settings.switch(
        True, "give the critics the global state; without it, each sees only what its agent sees"
    )
    team_value: str = settings.choice(
        ("mean", "sum"), "how the team's value follows from critics that give one for each agent"
    )
    twin_critic: bool = settings.switch(True, "train two critics in place of one")
    pessimism: float = settings.real(
        1,
        settings.Range("between -1 and 1", lambda x: (x >= -1) & (x <= 1)),
        "1 uses the lower of the twin critics' estimates, 0 their mean, and -1 the higher",
    )
    critic_action: str = settings.choice(
        ("joint", "own"),
        "joint shows a critic the actions of all agents, and own only that of the agent whose "
        "value it estimates",
    )
    critic_bins: int = settings.count(
        0,
        "for continuous actions: let each critic give probabilities for this many values, such as "
        "101, and train it by cross-entropy; 0 trains one number by its squared error",
        minimum=0,
        maximum=MAX_BINS,
    )
    value_limit: int = settings.count(
        0,
        "keep the critics' values between minus this and this; with 0, a critic's bins follow "
        "gamma and the size of the rewards, and one without bins has no limit",
        minimum=0,
    )
    critic_warmup: int = settings.count(
        0,
        "train only the critics for this many updates at the start, which protects an actor from "
        "--init",
        minimum=0,
    )
    first_horizon: float = settings.real(
        1,
        settings.POSITIVE,
        "with --horizon-updates: how far the learner looks ahead at first, as a multiple of how "
        "far gamma does",
    )
    horizon_updates: int = settings.count(
        0,
        "over how many updates the horizon moves from --first-horizon to that of gamma; with 0, it "
        "is that of gamma from the start",
        minimum=0,
    )
    actor_delay: int = settings.count(1, "update the actor once for every N updates of the critics")
    actor_average: int = settings.count(
        0,
        "evaluate with a moving average of the actor's weights over about this many updates, such "
        "as 2000, which gives steadier returns. The saved policy uses it too, and training does "
        "not; 0 uses the latest weights",
        minimum=0,
    )
    tau: float = settings.real(
        1,
        settings.FRACTION,
        "the fraction of the way that each update moves the target networks towards the trained "
        "ones",
    )
    sequence_length: int = settings.count(
        1, "with --memory gru: the length, in steps, of the sequences that an update learns from"
    )
    max_grad_norm: float = settings.real(
        1, settings.POSITIVE, "scale a network's gradient down if its norm is above this"
    )
    final_epsilon: float = settings.real(
        0,
        settings.UNIT,
        "for discrete actions: the value at which epsilon stops falling; epsilon is an agent's "
        "chance of taking a random legal action in training",
    )
    epsilon_updates: float = settings.real(
        0,
        settings.NON_NEGATIVE,
        "over how many updates epsilon falls linearly from 1 to --final-epsilon",
    )

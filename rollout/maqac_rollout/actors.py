"""Hand a policy to an env that plays it by itself."""

from maqac_envs.capabilities import Actor
from maqac_rollout.acting import Player
from maqac_rollout.types import PolicyFn


def actor_of(policy: PolicyFn, agents: int | None = None) -> Actor:
    return Actor(
        start=lambda obs: Player.start(policy, obs),
        act=lambda player, key, obs: player.act(policy, key, obs),
        see=Player.see,
        agents=agents,
    )

"""The entities and the teams of JaxMARL's envs, for their specs.

A subclass may observe in another way, so only JaxMARL's own classes get entities.
"""

from typing import Any

from maqac_envs.entities import Entities, Layout
from maqac_envs.smax import entities_of
from maqac_envs.smax.maps import UNITS


def teams(kinds: Any, env: Any) -> tuple[str, ...]:
    """Each agent's side, if two sides play. `kinds` is `jaxmarl.environments`."""
    if isinstance(env, kinds.SMAX):
        return ("ally",) * int(env.num_allies) + ("enemy",) * int(env.num_enemies)
    if isinstance(env, kinds.SimpleMPE) and hasattr(env, "good_agents"):
        sides = tuple("agent" if name in env.good_agents else "adversary" for name in env.agents)
        return sides if len(set(sides)) > 1 else ()
    return ()


def entities(kinds: Any, env: Any, *, discrete: bool) -> dict[str, Layout]:
    """`entities` and `global_entities`, as far as they hold for every agent."""
    if type(env) in (kinds.SMAX, kinds.HeuristicEnemySMAX, kinds.LearnedPolicyEnemySMAX):
        return _of_battle(env, both_sides=type(env) is kinds.SMAX, discrete=discrete)
    if type(env) is kinds.SimpleMPE:
        return {"entities": _points(env, 1, landmarks=env.num_landmarks)}
    if type(env) is kinds.SimpleSpreadMPE:
        seen = _points(env, 2, landmarks=env.num_landmarks, agents=env.num_agents - 1)
        # The global state is every agent's observation, which ends with the others' messages.
        size = env.dim_p * (1 + env.num_entities) + env.dim_c * (env.num_agents - 1)
        known = Entities(name="agents", start=0, count=env.num_agents, size=size)
        return {"entities": seen, "global_entities": (known,)}
    if type(env) in (kinds.SimpleTagMPE, kinds.SimpleFacmacMPE):
        # The slot after these holds a prey for the adversaries, and an adversary for the prey.
        hunters = env.num_adversaries - 1
        return {"entities": _points(env, 2, landmarks=env.num_landmarks, adversaries=hunters)}
    if type(env) is kinds.SimpleWorldCommMPE:
        counts = {"obstacles": env.num_obs, "food": env.num_food, "forests": env.num_forests}
        return {"entities": _points(env, 2, **counts)}
    # Elsewhere the agents' layouts differ, or a landmark is known by its slot alone.
    return {}


def _of_battle(env: Any, *, both_sides: bool, discrete: bool) -> dict[str, Layout]:
    if env.unit_type_bits != len(UNITS):
        return {}
    layouts = entities_of(env.num_allies, env.num_enemies, discrete=discrete)
    # A unit lists its own side first, so unequal sides have different layouts.
    if env.observation_type != "unit_list" or (both_sides and env.num_allies != env.num_enemies):
        return {"global_entities": layouts["global_entities"]}
    return layouts


def _points(env: Any, own: int, **counts: int) -> Layout:
    """Groups of relative positions, one after another, that follow `own` vectors of the agent's."""
    groups, size = [], env.dim_p
    for name, count in counts.items():
        if count > 0:
            where = {"start": own * size, "count": count, "size": size}
            groups.append(Entities(name=name, offset=tuple(range(size)), **where))
            own += count
    return tuple(groups)

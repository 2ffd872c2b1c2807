"""The JaxMARL envs that are built-in tasks, and which of them another one resembles."""

from typing import Any

from maqac_envs import records

SPREAD = "mpe-simple-spread"
SMAX_MAPS = ("3m", "2s3z", "3s5z", "5m_vs_6m")
IDS = (SPREAD, *(f"smax-{name}" for name in SMAX_MAPS))


def build(jaxmarl: Any, id: str) -> Any:
    """JaxMARL's env for the task `id`. SMAX is set up as in JaxMARL's baselines."""
    if id == SPREAD:
        return jaxmarl.make("MPE_simple_spread_v3")
    return jaxmarl.make(
        "HeuristicEnemySMAX",
        scenario=jaxmarl.environments.smax.map_name_to_scenario(id.removeprefix("smax-")),
        see_enemy_actions=True,
        walls_cause_death=True,
        attack_mode="closest",
    )


def kin(jaxmarl: Any, env: Any) -> str | None:
    """The id of the built-in task of which `env` is a variant."""
    kinds = jaxmarl.environments
    if isinstance(env, kinds.SimpleSpreadMPE):
        return SPREAD
    for name in SMAX_MAPS if isinstance(env, kinds.HeuristicEnemySMAX) else ():
        scenario = kinds.smax.map_name_to_scenario(name)
        theirs = scenario.num_allies, scenario.unit_types, scenario.smacv2_unit_type_generation
        ours = env.num_allies, env.scenario, env.smacv2_unit_type_generation
        if records.to_json(ours) == records.to_json(theirs):
            return f"smax-{name}"
    return None


def attributes(env: Any) -> dict[str, Any]:
    """Those of `env`, and of the battle inside a SMAX with a built-in enemy."""
    return records.attributes(vars(env).get("_env")) | records.attributes(env)


def is_same(env: Any, other: Any) -> bool:
    described = [records.to_json(attributes(x)) for x in (env, other)]
    return type(env) is type(other) and described[0] == described[1]

"""maqac's side of `host_envs.py`, called like `workers.py`."""

import contextlib
from collections.abc import Callable
from typing import Any

from timing import in_turns, serve

from maqac import envs
from maqac.runs.execution.drivers import make_programs
from maqac.runs.plan import make_plan

_STEPS = 25  # of every copy, in one timed call


def host_rates(cases: list[tuple[str, dict[str, Any], int]], seconds: float) -> list[Any]:
    return [_rates(envs.make(name, **options), count, seconds) for name, options, count in cases]


def _rates(env: Any, count: int, seconds: float) -> dict[str, float]:
    """Collecting as `maqac train` does it, with the policy and the replay, and no learning."""
    programs = make_programs(make_plan(env, overrides={"num_envs": count}))
    state = programs.start(None)
    programs.wait()
    learner, state = state.learner, state.replace(learner=None)

    def collect() -> Any:
        nonlocal state
        for _ in range(_STEPS):
            state = programs.collect(state, learner, False)
        if programs.failure:
            raise programs.failure
        return state

    steppers = [_bare(env.env.blueprint.factory(), seed) for seed in range(count)]

    def bare() -> None:
        for index in range(_STEPS):
            for step in steppers:
                step(index)

    with contextlib.closing(env):
        rates = in_turns({"maqac": collect, "bare": bare}, seconds)
    return {name: rate * _STEPS * count for name, rate in rates.items()}


def _bare(env: Any, seed: int) -> Callable[[int], None]:
    """Steps under actions that were drawn beforehand, and keeps nothing."""
    env.reset(seed=seed)
    if hasattr(env, "possible_agents"):
        drawn = [{x: env.action_space(x).sample() for x in env.agents} for _ in range(_STEPS)]

        def step(index: int) -> None:
            env.step({name: drawn[index][name] for name in env.agents})
            if not env.agents:
                env.reset()

        return step
    actions = [env.action_space.sample() for _ in range(_STEPS)]

    def step_alone(index: int) -> None:
        _, _, terminated, truncated, _ = env.step(actions[index])
        if terminated or truncated:
            env.reset()

    return step_alone


if __name__ == "__main__":
    serve(globals())

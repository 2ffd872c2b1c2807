"""Measures of Gymnasium's and PettingZoo's envs, which step on the host."""

import json
from typing import Any

from benchmarks.bench import Bench, Result

_REACHER = "pettingzoo:gymnasium_robotics:mamujoco_v1", {"scenario": "Reacher", "agent_conf": "2x1"}
_COLLECTED: list[tuple[str, dict[str, Any], int]] = [
    *(
        (f"gymnasium:{id}", {}, count)
        for id in ("CartPole-v1", "Acrobot-v1")
        for count in (16, 128)
    ),
    ("gymnasium:rware:rware-tiny-2ag-v2", {}, 16),
    (*_REACHER, 16),
    ("pettingzoo:mpe2.simple_spread_v4", {}, 16),
    ("pettingzoo:sisl/multiwalker-v10", {}, 16),
]
_LEARNED = [(("gymnasium:Acrobot-v1", {}), -150), (_REACHER, -7)]
_SEEDS = 901, 902, 903
_SWUNG_UP = -200


def collecting(bench: Bench) -> list[Result]:
    rates = bench.ours("host_rates", _COLLECTED, 4 * bench.scale, script="host_workers.py")
    name = "`{}`, {} copies: steps/s of collecting, against a bare loop"
    return [
        Result(name.format(env, count), x["maqac"], x["bare"], 0.8)
        for (env, _, count), x in zip(_COLLECTED, rates, strict=True)
    ]


def learning(bench: Bench) -> list[Result]:
    results = []
    for index, ((env, options), target) in enumerate(_LEARNED):
        flags = [f"--env-option={name}={json.dumps(x)}" for name, x in options.items()]
        flags += ["--env", env, "--steps", round(1e5 * bench.scale), "--seed", _SEEDS[0]]
        lines, finished = bench.train(f"host-{index}", *flags, "--seeds", len(_SEEDS))
        returns = [line["eval_return"] for line in lines[-len(_SEEDS) :]]
        name = f"`{env}`, lowest return of 3 seeds after 100,000 steps"
        details = {"returns": returns, "seconds": finished.seconds}
        results.append(Result(name, min(returns), at_least=target, details=details))
    return results


def pendulum(bench: Bench) -> list[Result]:
    """Both clocks start with the process. Ours includes its evaluations, and SBX's does not."""
    name = f"Seconds to {_SWUNG_UP} on Pendulum-v1, median of 3 seeds, against SBX's SAC"
    if note := bench.missing("sbx"):
        return [Result(name, at_most=1, note=note)]
    times: dict[str, list[float]] = {"maqac": [], "sbx": []}
    steps = round(8000 * bench.scale)
    for seed in _SEEDS:
        flags = "--env", "gymnasium:Pendulum-v1", "--seed", seed, "--eval-every", 1000
        lines, _ = bench.train(f"pendulum-seed{seed}", *flags, "--steps", steps)
        curves = {"maqac": [(line["wall_time"], line["eval_return"]) for line in lines]}
        curves["sbx"] = bench.peer("sbx", "sbx_pendulum", seed, steps, _SWUNG_UP)
        for who, curve in curves.items():
            times[who] += [seconds for seconds, value in curve if value >= _SWUNG_UP][:1]
    ours, theirs = (sorted(x)[1] if len(x) > 1 else None for x in times.values())
    note = "" if theirs else "SBX did not get there"
    return [Result(name, ours, theirs, at_most=1, note=note, details=times)]

"""Measures of speed and memory. Rivals take turns, since a machine's speed drifts."""

import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Result

_ROUNDS = 3


def update(bench: Bench) -> list[Result]:
    note, seconds = bench.missing("di-engine"), 4 * bench.scale
    rates: dict[str, list[float]] = {"float32": [], "bfloat16": [], "di-engine": []}
    peer: dict[str, Any] = {}
    for _ in range(_rounds(bench)):
        for precision, rate in bench.ours("update_rates", seconds).items():
            rates[precision].append(rate)
        if not note:
            peer = bench.peer("di-engine", "di_engine", seconds)
            rates["di-engine"].append(peer.pop("rate"))
    ours, theirs = "MASAC updates/s in {}, against DI-engine", _median(rates["di-engine"])
    return [
        Result(ours.format(kind), _median(rates[kind]), theirs, 3, note=note, details=rates | peer)
        for kind in ("float32", "bfloat16")
        if rates[kind]
    ]


def mappo(bench: Bench) -> list[Result]:
    """JaxMARL runs its critic once for each agent. Our MAPPO does so once, and IPPO as theirs."""
    note = bench.missing("jaxmarl")
    rates: dict[str, list[float]] = {"mappo": [], "ippo": [], "jaxmarl": []}
    for _ in range(_rounds(bench)):
        for name, rate in bench.ours("mappo_rates", "3m", 40 * bench.scale).items():
            rates[name].append(rate)
        if not note:
            rollouts = max(round(6 * bench.scale), 2)
            rates["jaxmarl"].append(bench.peer("jaxmarl", "jaxmarl", "3m", rollouts)["rate"])
    name = "Recurrent {} on `smax-3m`, env steps/s, against JaxMARL's MAPPO"
    theirs = _median(rates["jaxmarl"])
    return [
        Result(
            name.format("MAPPO"), _median(rates["mappo"]), theirs, 1.2, note=note, details=rates
        ),
        Result(name.format("IPPO"), _median(rates["ippo"]), theirs, note=note),
    ]


def envs(bench: Bench) -> list[Result]:
    note, results = bench.missing("sbx"), []  # that venv has Gymnasium
    for id, reference in [("mujoco-halfcheetah", "HalfCheetah-v4"), ("mujoco-ant", "Ant-v4")]:
        rates: dict[str, list[float]] = {"maqac": [], "batch": [], "sync": [], "async": []}
        for _ in range(_rounds(bench)):
            found = bench.ours("env_rates", id, 4 * bench.scale)
            found |= {} if note else bench.peer("sbx", "gymnasium", reference, 2 * bench.scale)
            for name, rate in found.items():
                rates[name].append(rate)
        ours, bare = _median(rates["maqac"]), _median(rates["batch"])
        faster = None if note else max(_median(rates[kind]) for kind in ("sync", "async"))
        results += [
            Result(
                f"`{id}`, inner steps/s, against `mujoco.batch`", ours, bare, 0.75, details=rates
            ),
            Result(f"`{id}`, inner steps/s, against Gymnasium", ours, faster, 2, note=note),
        ]
    return results


def mjx(bench: Bench) -> list[Result]:
    rates = bench.ours("mjx_rates", "mujoco-halfcheetah", 20 * bench.scale)
    name = "`mujoco-halfcheetah` steps/s on MJX, against `mjx.step`"
    return [
        Result(f"{name} with our solver limits", rates["maqac"], rates["bare"], 0.9),
        Result(f"{name} with the model's own", rates["maqac"], rates["stock"]),
    ]


def start(bench: Bench) -> list[Result]:
    seconds: dict[str, list[float]] = {"cold": [], "cached": []}
    for _ in range(_rounds(bench)):
        with tempfile.TemporaryDirectory() as cache:
            for times in seconds.values():
                launched = time.time()
                times.append(bench.ours("first_update", cache=Path(cache)) - launched)
    return [
        Result(
            f"Seconds to the first update, {kind}",
            _median(seconds[kind]),
            at_most=target,
            details={"seconds": seconds[kind]},
        )
        for kind, target in [("cold", 15), ("cached", 6)]
    ]


def start_smax(bench: Bench) -> list[Result]:
    seconds = []
    for _ in range(_rounds(bench)):
        launched = time.time()
        seconds.append(bench.ours("first_update", "--env", "smax-3m") - launched)
    name = "Seconds to the first update on `smax-3m`, cold"
    return [Result(name, _median(seconds), at_most=20, details={"seconds": seconds})]


def agents(bench: Bench) -> list[Result]:
    """A ratio of 10 would be linear. A joint critic for each agent grows faster: its input does."""
    name, results = "CPU ms of an update with 100 agents, against 10: {}, {}, {}", []
    for learner, discrete, shared in itertools.product(("masac", "hasac"), *[(False, True)] * 2):
        few, many = (
            1000 * bench.ours("update_seconds", learner, count, discrete, shared, 4 * bench.scale)
            for count in (10, 100)
        )
        kind = "discrete" if discrete else "continuous"
        reward = "one reward" if shared else "a reward each"
        results.append(Result(name.format(learner.upper(), kind, reward), many, few))
    return results


def replay(bench: Bench) -> list[Result]:
    usual, large = bench.ours("replay_rates", 20 * bench.scale)
    base, full = (_peaks(bench, rows) for rows in (usual["rows"] // 10, large["rows"]))
    name, size = f"Replay of {large['rows']:,} rows", (large["bytes"] - usual["bytes"] / 10) / 1e6
    fresh, resumed = ((peak - less) / 1e6 for peak, less in zip(full, base, strict=True))
    memory = f"{name}: MB of added peak memory, against its size"
    return [
        Result(f"{name}: steps/s, against a tenth", large["rate"], usual["rate"], 0.95),
        Result(memory, fresh, size, at_most=1.3, details={"peak_bytes": [base, full]}),
        Result(f"{memory}, on resuming", resumed, size),
    ]


def _peaks(bench: Bench, rows: int) -> list[int]:
    """Of a run that fills its replay, trains and saves a few times; and of resuming that."""
    name, filled = f"replay-{rows}", max(int(rows * min(bench.scale, 1)), 6400)
    flags = "--replay-size", rows, "--warmup-steps", filled, "--checkpoint-every", 10_000
    first = bench.train(name, "--steps", filled + 40_000, *flags)[1]
    second = bench.train(name, "--steps", filled + 50_000, "--resume")[1]
    shutil.rmtree(bench.out / name / "checkpoints")
    return [first.peak_bytes, second.peak_bytes]


def sweep(bench: Bench) -> list[Result]:
    steps = "--steps", max(int(200_000 * bench.scale), 1000)

    with tempfile.TemporaryDirectory() as cache:  # which the first command fills for the others

        def alone(k: int) -> float:
            return bench.train(f"alone-seed{k}", *steps, "--seed", k, cache=Path(cache))[1].seconds

        separate = [alone(seed) for seed in range(4)]
        together = bench.train("sweep", *steps, "--seeds", 8)[1].seconds
        separate += [alone(seed) for seed in range(4, 8)]
    name = "Seconds for a sweep of 8 seeds, against 8 commands"
    return [Result(name, together, sum(separate), at_most=0.8, details={"separate": separate})]


def _rounds(bench: Bench) -> int:
    return _ROUNDS if bench.scale >= 1 else 1


def _median(values: list[float]) -> float | None:
    return statistics.median(values) if values else None

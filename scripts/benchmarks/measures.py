"""What is measured. A measure prepares its input, and returns the timing of one process."""

import dataclasses
import json
import random
import shutil
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.bench import Bench, Timing

Measure = Callable[[Bench], Timing]

# Each has a small and a large input.
_ROBOTS = "mamujoco-swimmer-2x1", "mamujoco-humanoid-17x1"
_BATTLES = "smax-3m", "smax-10m_vs_11m"
_ON_HOST = "gymnasium:CartPole-v1", "gymnasium:Hopper-v5"
_GRIDS = "lbf-8x8-2p-2f-coop", "rware-tiny-2ag"
_TEAMS = "mpe-simple-tag", "mpe-simple-world-comm"
_PARALLEL = "pettingzoo:mpe2.simple_reference_v3", "pettingzoo:pettingzoo.sisl.multiwalker_v10"
_USUAL = "mamujoco-halfcheetah-2x3", "smax-3m"
_STEPS = 100_000
_RATE = "steps/s after it"
_FEWEST_STEPS = 512
_FEW_ROLLOUTS = 32_768  # steps, for a learner that collects a whole rollout before it learns


def train(*flags: Any, tasks: tuple[str, str] = _ROBOTS, fewest: int = _FEWEST_STEPS) -> Measure:
    def measure(bench: Bench) -> Timing:
        steps = bench.scaled(_STEPS, fewest)
        return _train(bench, "run", "--env", bench.pick(*tasks), "--steps", steps, *flags)

    return measure


def _train(bench: Bench, out: str, *flags: Any) -> Timing:
    timing = bench.maqac("train", "--out", out, *flags)
    lines = (bench.folder / out / "metrics.jsonl").read_text().splitlines()
    first, last = json.loads(lines[0]), json.loads(lines[-1])
    figures = {"steps": last["step"], "seconds to the first evaluation": first["wall_time"]}
    if spent := last["wall_time"] - first["wall_time"]:
        figures[_RATE] = (last["step"] - first["step"]) / spent
    return timing._replace(figures=figures)


def _brief_run(bench: Bench, out: str = "run", tasks: tuple[str, str] = _ROBOTS) -> Timing:
    flags = "--steps", _FEWEST_STEPS, "--eval-episodes", 1
    return _train(bench, out, "--env", bench.pick(*tasks), *flags)


def start(bench: Bench, *, cached: bool) -> Timing:
    """The first update follows the first evaluation."""
    brief = partial(_brief_run, bench, tasks=_USUAL)
    if cached:
        brief("earlier")
    return brief()


def imitate(bench: Bench, *, learner: str) -> Timing:
    bench.python("record", bench.pick(*_ROBOTS), bench.scaled(1000, 20))
    steps = bench.scaled(4000 if learner == "bc" else _STEPS, _FEWEST_STEPS)
    return _train(bench, "run", "--algo", learner, "--data", "data", "--steps", steps)


def imitate_file(bench: Bench, *, kind: str) -> Timing:
    """Reading and checking demonstrations, with few updates after it."""
    task = bench.pick("Pendulum-v1", "Humanoid-v5")
    path = bench.python("write_demonstrations", task, kind, bench.scaled(500)).figures["path"]
    flags = "--env", f"gymnasium:{task}", "--steps", 100, "--eval-episodes", 1
    return _train(bench, "run", "--algo", "bc", "--data", path, *flags)


def imitate_traffic(bench: Bench) -> Timing:
    bench.maqac("expert", "--count", bench.scaled(16), "--out", "data")
    steps = bench.scaled(_STEPS, _FEWEST_STEPS)
    return _train(bench, "run", "--algo", "gail", "--data", "data", "--steps", steps)


def against_frozen(bench: Bench) -> Timing:
    _brief_run(bench, "earlier", _TEAMS)
    return train("--opponent", "agent=earlier", tasks=_TEAMS)(bench)


def study(bench: Bench) -> Timing:
    """Two learners on two tasks, two pairs at a time."""
    flags = "--algo", "masac", "matd3", "--steps", bench.scaled(_STEPS, _FEWEST_STEPS), "--jobs", 2
    tasks = bench.pick(("mujoco-reacher", "mujoco-pusher"), _ROBOTS)
    return bench.maqac("train", "--env", *tasks, *flags, "--out", "study")


def sweep(bench: Bench) -> Timing:
    """Eight seeds in one run, against one."""
    flags = "--env", bench.pick(*_ROBOTS), "--steps", bench.scaled(_STEPS, 2 * _FEWEST_STEPS)
    one, eight = (_train(bench, f"run-{n}", "--seeds", n, *flags) for n in (1, 8))
    ratio = 8 * eight.figures[_RATE] / one.figures[_RATE]
    return eight._replace(figures=eight.figures | {"all seeds' steps/s over one's": ratio})


def overlap(bench: Bench) -> Timing:
    """Training on two cores, against the slower of collecting and learning on one."""
    arguments = bench.pick(*_USUAL), bench.scaled(20)
    one, two = (dataclasses.replace(bench, cores=n).python("halves", *arguments) for n in (1, 2))
    alone = {name: one.figures[name] for name in ("collecting", "learning")}
    rates = {f"steps/s, {name} on one core": rate for name, rate in alone.items()}
    rates["steps/s, both on two"] = both = two.figures["both"]
    return two._replace(figures=rates | {"ratio": both / min(alone.values())})


def replay(bench: Bench) -> Timing:
    """A run that fills a large replay, trains a little and saves."""
    rows = bench.scaled(1_000_000, 4 * _FEWEST_STEPS)
    flags = "--replay-size", rows, "--warmup-steps", rows, "--steps", rows + 8 * _FEWEST_STEPS
    return _train(bench, "run", "--env", bench.pick(*_ROBOTS), *flags)


def resume(bench: Bench) -> Timing:
    """A few more steps for the run of `replay`."""
    steps = replay(bench).figures["steps"] + _FEWEST_STEPS
    return bench.maqac("train", "--out", "run", "--resume", "--steps", steps)


def evaluate(bench: Bench) -> Timing:
    _brief_run(bench)
    return bench.maqac("eval", "run", "--episodes", bench.scaled(100))


def each_car(bench: Bench) -> Timing:
    bench.maqac("expert", "--count", bench.scaled(bench.pick(2, 16)), "--out", "data")
    _train(bench, "run", "--algo", "bc", "--data", "data", "--steps", 100, "--eval-episodes", 1)
    return bench.maqac("eval", "run", "--each-car")


def match(bench: Bench) -> Timing:
    train("--seeds", 4, "--eval-episodes", 1, tasks=_TEAMS)(dataclasses.replace(bench, scale=0))
    return bench.maqac("match", "run", "--episodes", bench.scaled(100))


def render(bench: Bench) -> Timing:
    _brief_run(bench, tasks=(_BATTLES[0], _ROBOTS[1]))
    return bench.maqac("render", "run", "--seconds", bench.scaled(10), "--out", "film.gif")


def export(bench: Bench, *, suffix: str) -> Timing:
    _brief_run(bench)
    return bench.maqac("export", "run", "--out", f"policy.{suffix}")


def report(bench: Bench) -> Timing:
    """Copies of one run, as ten methods with synthetic curves."""
    _brief_run(bench)
    line = json.loads((bench.folder / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    noise, runs = random.Random(0), bench.scaled(bench.pick(100, 1000), 20)
    for index in range(runs):
        (folder := bench.folder / "study" / str(index)).mkdir(parents=True)
        shutil.copy(bench.folder / "run" / "config.json", folder)
        own = line | {"seed": index // 10, "sweep": {"tau": (1 + index % 10) / 100}}
        points = (
            own | {"step": 1000 * k, "wall_time": k, "eval_return": noise.gauss(k, 10)}
            for k in range(1, 101)
        )
        (folder / "metrics.jsonl").write_text("".join(f"{json.dumps(x)}\n" for x in points))
    return bench.maqac("report", "study", "--out", "report")._replace(figures={"runs": runs})


def expert(bench: Bench) -> Timing:
    written = bench.python("write_tracks", bench.scaled(bench.pick(4500, 45_000), 500))
    timing = bench.maqac("expert", "vehicle_tracks_000.csv", "--out", "data")
    return timing._replace(figures=written.figures)


def program(function: str, small: Any, large: Any, count: int) -> Measure:
    """`programs.function(input, count)`."""
    return lambda bench: bench.python(function, bench.pick(small, large), bench.scaled(count))


def learn(venv: str, driver: str, *learner: str, tasks: tuple[str, str]) -> Measure:
    """A peer that trains until a deadline, and prints [[seconds, result, steps], ...]."""

    def measure(bench: Bench) -> Timing:
        task, seed, seconds = bench.trial(*tasks)
        timing = bench.peer(venv, driver, *learner, task, seed, seconds)
        if not (curve := timing.figures):
            raise ChildProcessError("the time ran out before its first result")
        _, result, steps = curve[-1]
        last = {"task": task, "seed": seed, "result": result, "steps": steps}
        return timing._replace(figures=last | {"curve": curve})

    return measure


_OFF_POLICY = "masac", "hasac", "isac", "matd3", "maddpg", "facmac"
_SINGLE = "mujoco-halfcheetah", "mujoco-ant"
_JAXMARLS_SIZES = (
    *("--env-option", "simulator=jaxmarl", "--num-envs", 128, "--rollout-steps", 128),
    *("--epochs", 4, "--minibatches", 4, "--burn-in", 0, "--memory", "gru", "--network", "mlp"),
    *("--actor-width", 128, "--critic-width", 128, "--memory-width", 128),
    *("--actor-depth", 1, "--critic-depth", 1, "--precision", "float32"),
)

FEATURES: dict[str, Measure] = {
    "start-cold": partial(start, cached=False),
    "start-cached": partial(start, cached=True),
    **{f"train-{x}": train("--algo", x) for x in _OFF_POLICY},
    **{f"train-{x}": train("--algo", x, fewest=_FEW_ROLLOUTS) for x in ("mappo", "ippo", "happo")},
    **{f"train-{x}": train("--algo", x, tasks=_BATTLES) for x in ("vdn", "qmix")},
    **{f"train-{x}": partial(imitate, learner=x) for x in ("bc", "gail")},
    **{
        f"recurrent-{x}": train("--algo", x, *_JAXMARLS_SIZES, tasks=_BATTLES, fewest=_FEW_ROLLOUTS)
        for x in ("mappo", "ippo")
    },
    **{f"train-bc-{x}": partial(imitate_file, kind=x) for x in ("npz", "minari")},
    "train-gail-traffic": imitate_traffic,
    "grids": train(tasks=_GRIDS),
    "study": study,
    "sweep": sweep,
    "overlap": overlap,
    "self-play": train("--self-play", tasks=_TEAMS),
    "opponent": against_frozen,
    "match": match,
    "pixels": train("--env-option", "obs=pixels"),
    "views": train("--history", 4),
    "host-train": train(tasks=_ON_HOST),
    "host-pettingzoo": train(tasks=_PARALLEL),
    "host-vector": program("train_on_vector", "CartPole-v1", "Hopper-v5", _STEPS),
    "host-collect": program("collect_on_host", *_ON_HOST, 20),
    "replay": replay,
    "resume": resume,
    "python-train": program("train", *_ROBOTS, _STEPS),
    "python-trainer": program("trainer", *_ROBOTS, _STEPS),
    "update": program("update", "float32", "bfloat16", 1000),
    "agents": program("many_agents", 10, 100, 20),
    "engine-c": program("engine_c", *_SINGLE, 10),
    "engine-mjx": program("engine_mjx", *_SINGLE, 10),
    "eval": evaluate,
    "eval-each-car": each_car,
    "render": render,
    **{f"export-{suffix}": partial(export, suffix=suffix) for suffix in ("onnx", "stablehlo")},
    "report": report,
    "dataset": program("record", *_ROBOTS, 1000),
    "expert": expert,
    "rollout": program("open_loop", *_SINGLE, 256),
    "mjx-rollout": program("open_loop_on_mjx", *_SINGLE, 16),
}

GPU: dict[str, Measure] = {
    "gpu-return": lambda bench: bench.python("accelerated", 1, None, 60 * bench.scale),
    **{
        f"gpu-seeds-{seeds}": lambda bench, seeds=seeds: bench.python(
            "accelerated", seeds, bench.scaled(1_000_000, 4096), None
        )
        for seeds in (1, 8)
    },
    "gpu-mjx": program("engine_mjx", *_SINGLE, 10),
    "gpu-warp": program("engine_warp", *_SINGLE, 10),
}

PEERS: dict[str, Measure] = {
    "peer-gymnasium": lambda bench: bench.peer(
        "sbx", "gymnasium", bench.pick("HalfCheetah-v4", "Ant-v4"), 2 * bench.scale
    ),
    "peer-di-engine": lambda bench: bench.peer("di-engine", "di_engine", 4 * bench.scale),
    "peer-jaxmarl-speed": lambda bench: bench.peer("jaxmarl", "jaxmarl", "3m", bench.scaled(6, 2)),
    **{
        f"peer-jaxmarl-{x}": learn("jaxmarl", "jaxmarl_wins", x, tasks=("3m", "5m_vs_6m"))
        for x in ("mappo", "pqn-vdn")
    },
    **{f"peer-mava-{x}": learn("mava", "mava", x, tasks=_GRIDS) for x in ("mappo", "ippo")},
    "peer-rl-games": learn("rl-games", "rl_games", tasks=("HalfCheetah-v5", "Ant-v5")),
    **{
        f"peer-sbx-{x}": learn("sbx", "sbx", x, tasks=("Pendulum-v1", "Hopper-v5"))
        for x in ("sac", "fast-sac")
    },
    "peer-sbx-ppo": learn("sbx", "sbx", "ppo", tasks=("LunarLander-v3", "Hopper-v5")),
    "peer-sbx-dqn": learn("sbx", "sbx", "dqn", tasks=("CartPole-v1", "LunarLander-v3")),
    "peer-harl": lambda bench: bench.peer(
        "harl", "harl", *bench.trial("halfcheetah-2x3", "ant-4x2"), 6, 3, 20
    ),
}

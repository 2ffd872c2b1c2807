"""Synthetic run folders, with values that a test chooses."""

import itertools
import json
from pathlib import Path

from maqac.reports.reading import read_runs
from maqac.reports.scoring import make_study

DATA = Path(__file__).parent.parent / "data"


def write_config(folder, *, env="smax-3m", options=None, algo="masac", settings=None, **rest):
    config = {
        "format_version": 2,
        "env": {"id": env, "options": options or {}, "agent_state": "float32[3, 75]"},
        "algorithm": {"name": algo, "settings": {"tau": 0.05} | (settings or {}), "model": None},
        "trainer": {"n_step": 3, "history": 1} | rest.pop("trainer", {}),
        "seed": 0,
        "steps": None,
        "minutes": 5.0,
        "device": "cpu",
    }
    Path(folder).mkdir(parents=True)
    Path(folder, "config.json").write_text(json.dumps(config | rest, indent=2))


def line(seed, index, value):
    """The evaluation `index`, from 1. A dict gives several keys, and text is a failure."""
    if isinstance(value, str):
        value = {"eval_return": None, "failed": value}
    fields = value if isinstance(value, dict) else {"eval_return": value}
    return {"seed": seed, "step": 100 * index, "wall_time": 10.0 * index + seed, **fields}


def write_lines(folder, lines):
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(x) + "\n" for x in lines))


def write_run(folder, values=(0, 1), *, seed=0, **config):
    write_config(folder, seed=seed, **config)
    write_lines(folder, [line(seed, index, value) for index, value in enumerate(values, 1)])


def write_sweep(folder, cells, *, seeds, sweep=None, **config):
    """`cells` has the values of each cell, with the seed changing fastest."""
    sweep = sweep or {}
    write_config(folder, seeds=seeds, sweep=sweep, **config)
    grid = itertools.product(itertools.product(*sweep.values()), range(seeds))
    lines = [
        line(seed, index, value) | {"cell": cell, "sweep": dict(zip(sweep, chosen, strict=True))}
        for cell, ((chosen, seed), values) in enumerate(zip(grid, cells, strict=True))
        for index, value in enumerate(values, 1)
    ]
    write_lines(folder, sorted(lines, key=lambda x: x["step"]))


def study_of(*roots, metric="eval_return"):
    """The study of the runs in `roots`, by default the working folder, and its warnings."""
    return make_study(read_runs([Path(root) for root in roots or "."])[0], metric)

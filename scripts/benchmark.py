"""Time maqac and its peers in turn, on the device that JAX finds.

It prints a table of the ratios, and then one line of JSON. `scripts/install_peers.sh` installs the
peers; a measure whose peer is missing is reported as skipped. The default measures take about an
hour. `discrete` and `continuous` take up to a day each, so they run only when named, and go on
from their --record. `return`, `ant`, `hopper` and `walker` check for a floor, far below the targets
of `continuous`, and run only when named too.
"""

import argparse
import dataclasses
import functools
import json
import math
import os
import sys
import time
from pathlib import Path

from benchmarks import continuous, discrete, gpu, host_envs, learning, suites, throughput
from benchmarks.bench import Bench, Result
from benchmarks.plot import draw_returns

from maqac_envs.files import write_atomically

MEASURES = {
    "update": throughput.update,
    "mappo": throughput.mappo,
    "envs": throughput.envs,
    "mjx": throughput.mjx,
    "start": throughput.start,
    "start-smax": throughput.start_smax,
    "agents": throughput.agents,
    "replay": throughput.replay,
    "sweep": throughput.sweep,
    "sbx": learning.against_sbx,
    "host": host_envs.collecting,
    "host-return": host_envs.learning,
    "pendulum": host_envs.pendulum,
    "gpu": gpu.measure,
}
USUAL = list(MEASURES)
MEASURES |= {
    "return": learning.default_return,
    "ant": learning.split("mamujoco-ant-4x2", target=2500, as_sweep=False),
    "hopper": learning.split("mamujoco-hopper-3x1", target=2500, as_sweep=True),
    "walker": learning.split("mamujoco-walker-2x3", target=3000, as_sweep=True),
}
SUITES = discrete.SUITE, continuous.SUITE
# These also take the command line, and run only when named.
ON_REQUEST = {
    name: functools.partial(function, suite=suite)
    for suite in SUITES
    for name, function in [(suite.name, suites.measure), (f"{suite.name}-report", suites.report)]
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = ", ".join(MEASURES | ON_REQUEST)
    add("measures", nargs="*", metavar="MEASURE", help=f"of: {names} (default: up to gpu)")
    add("--peers", type=Path, default="peers", metavar="DIR", help="their venvs (default: peers)")
    add("--out", type=Path, metavar="DIR", help="for results and runs (default: new, under runs/)")
    add("--scale", type=float, default=1.0, help="shorten the runs by this factor, to try it out")
    suites.add_arguments(parser, SUITES)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.measures if name not in MEASURES | ON_REQUEST]:
        parser.error(f"unknown measure {unknown[0]!r}; choose from {names}")
    if not 0 < arguments.scale < math.inf:
        parser.error(f"scale must be above 0, not {arguments.scale}")
    try:
        suites.require_tasks(arguments.tasks, [x for x in SUITES if x.name in arguments.measures])
        for suite in SUITES:
            suites.prepare_record(arguments, suite)
    except ValueError as error:
        parser.error(str(error))
    name = time.strftime(f"benchmark-%Y%m%d-%H%M%S-{os.getpid()}")
    arguments.out = arguments.out or Path("runs", name)
    try:
        arguments.out.mkdir(parents=True)
    except OSError as error:
        parser.error(f"cannot make {arguments.out}: {error.strerror}; choose another out")
    return arguments


def table(results: list[Result], *, judged: bool) -> str:
    def number(x: float | None) -> str:
        return "" if x is None else f"{x:,.0f}" if abs(x) >= 100 else f"{x:#.3g}"

    lines = ["| Measure | maqac | Against | Ratio | Target | Outcome |", "|---" * 6 + "|"]
    for result in results:
        outcome = {True: "met", False: "missed", None: ""}[result.met if judged else None]
        figures = map(number, (result.ours, result.theirs, result.ratio))
        cells = result.name, *figures, result.target, result.note or outcome
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> int:
    arguments = parse()
    bench = Bench(arguments.out.resolve(), arguments.peers.absolute(), arguments.scale)
    report = {"format_version": 1, "scale": bench.scale, "machine": bench.ours("machine")}
    results: list[Result] = []
    measures = MEASURES | {k: functools.partial(f, chosen=arguments) for k, f in ON_REQUEST.items()}
    for name in dict.fromkeys(arguments.measures or USUAL):
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        try:
            results += measures[name](bench)
        except ChildProcessError as error:
            results.append(Result(name, note=f"failed: {error}"))
        report["results"] = [dataclasses.asdict(x) | {"ratio": x.ratio} for x in results]
        write_atomically(bench.out / "results.json", json.dumps(report, indent=1).encode())
    if any("curves" in result.details for result in results):
        write_atomically(bench.out / "returns.png", draw_returns(results))
    print(table(results, judged=bench.scale == 1), json.dumps(report), sep="\n\n")
    print(f"Results are in {arguments.out}", file=sys.stderr)
    return int(any(result.note.startswith("failed") for result in results))


if __name__ == "__main__":
    sys.exit(main())

"""Write a run's policy as an ONNX or StableHLO file, which runs without maqac."""

import argparse
from pathlib import Path
from typing import Any

from maqac.cli import run_folder
from maqac.cli.values import code_name
from maqac.deployment import exporting
from maqac.deployment.signature import Signature
from maqac.runs import cells
from maqac.runs.loading import load, read_config
from maqac_envs.files import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "run_dir",
        metavar="RUN",
        type=Path,
        help="the folder that `maqac train` wrote, or the file that maqac.save wrote",
    )
    add(
        "--out",
        metavar="FILE",
        type=Path,
        help="a new file whose suffix, .onnx or .stablehlo, chooses the format "
        "(default: RUN/policy.onnx, or a saved file's name with .onnx)",
    )
    run_folder.add_policy_arguments(parser)
    add(
        "--env",
        metavar="MODULE:ATTR",
        type=code_name,
        help="the run's env, needed only if your learner reads its observations from containers "
        "other than dicts, lists and tuples",
    )


def run(arguments: dict[str, Any], started: float) -> None:
    source, cell, name = user_path(arguments["run_dir"]), arguments["cell"], arguments["env"]
    config = read_config(source)
    cells.pick(config.cells, cell)
    beside = source / run_folder.default_name(arguments, ".onnx")
    out = user_path(
        arguments["out"] or (beside if source.is_dir() else source.with_suffix(".onnx"))
    )
    exporting.require_writable(out)
    env = None if name is None else config.env.make(str(source), name)
    chosen = {"checkpoint": arguments["checkpoint"], "cell": cell}
    policy = load(source, algorithm=arguments["algo"], env=env, **chosen)
    stored = Signature(config.spec, config.observation)
    program = exporting.write(policy, stored if env is None else Signature.of(policy, env), out)
    print(f"Wrote {out}, {out.stat().st_size / 1e6:.2f} MB")
    for title, arrays in [("Inputs", program.trace.inputs), ("Outputs", program.trace.outputs)]:
        print(f"{title}:")
        for name, x in arrays.items():
            print(f"  {name}: {x.aval.dtype}[{', '.join(['batch', *map(str, x.aval.shape)])}]")

"""Write a policy to a file that runs without maqac."""

import os
from pathlib import Path
from types import ModuleType

import jax

from maqac.deployment import onnx_file, stablehlo_file
from maqac.deployment.program import Program
from maqac.deployment.signature import Signature, require_finite, require_single
from maqac.training.policy import Policy
from maqac_envs import Env
from maqac_envs.files import new_file, require_new, user_path

FORMATS = {".onnx": onnx_file, ".stablehlo": stablehlo_file}


def export(policy: Policy, path: str | os.PathLike[str], *, env: Env | None = None) -> None:
    """Write the deterministic `policy`, with its normaliser and masks, as ONNX or StableHLO.

    The file's inputs are the fields of `Observation` that the actor reads, with a leading batch
    axis, and its output is `action`. If the policy remembers, each further input starts an episode
    as zeros, and is then fed the output whose name is "next_" and its own.

    Args:
        policy: such as `maqac.load` or `Trainer.policy` gives.
        path: a new file that ends in .onnx or .stablehlo.
        env: the env whose shapes the file takes; by default the one that the policy was trained
            on. It is needed for a learner that is not built on one of maqac's.
    """
    if not isinstance(policy, Policy):
        raise ValueError(f"policy must be a Policy, such as maqac.load gives, not {policy!r}")
    require_single(policy)
    write(policy, Signature.of(policy, env), user_path(path))


def require_writable(path: Path) -> ModuleType:
    """The module of the format of `path`; ValueError for what would fail after the work."""
    if (chosen := FORMATS.get(path.suffix.lower())) is None:
        raise ValueError(f"{path} must end in {' or '.join(FORMATS)}, which chooses the format")
    chosen.require_packages()
    require_new(path)
    return chosen


def write(policy: Policy, signature: Signature, path: Path) -> Program:
    """Returns what the file computes."""
    chosen = require_writable(path)
    require_finite(policy, signature)
    with jax.enable_x64(False):
        program = Program.of(policy, signature)
        contents = chosen.contents(program)
    with new_file(path) as temporary:
        temporary.write_bytes(contents)
    return program

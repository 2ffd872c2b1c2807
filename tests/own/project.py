"""A user's module, and ways to run commands on it."""

import json
import shlex
import sys
from pathlib import Path

from maqac.cli import main
from maqac.runs.config.description import describe
from maqac.runs.plan import make_plan

SOURCE = """
import typing

import jax.numpy as jnp

import maqac
from maqac import envs, settings
from tests.probes import Matching
from tests.trivial import Trivial


class Mine(Trivial):
    bonus: float = settings.real(0.5, settings.UNIT, "a share, of 100%")
    penalty: float = 1
    repeats: int = 2
    doubled: bool = False
    mode: typing.Literal["mean", "sum"] = "mean"
    widths: tuple[int, ...] = (3, 4)
    squash: typing.Callable = jnp.tanh

    def update(self, key, state, batch):
        state, metrics = super().update(key, state, batch)
        assert self.mode in ("mean", "sum") and callable(self.squash)
        total = self.penalty * self.repeats * (1 + self.doubled) + self.bonus
        return state, metrics | {"total": jnp.float32(total)}


class Another(Mine):
    pass


class Needy(Trivial):
    weight: float


class Louder(envs.Wrapper):
    def __init__(self, env, gain=2.0):
        super().__init__(env)
        self.gain = gain


def matching(length=5, agents=2):
    return Matching(length=length, agents=agents)


def louder():
    return Louder(Matching())
"""

TINY = "--num-envs 2 --replay-size 64 --batch-size 4 --warmup-steps 8 --eval-episodes 2"


def command(words):
    return main(shlex.split(words))


def refusal(words, capsys):
    capsys.readouterr()
    assert command(words) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


def stored(folder):
    return json.loads(Path(folder, "config.json").read_text())


def planned(folder, env, algorithm, **overrides):
    """A run folder that has its `config.json` alone, which takes no compilation."""
    Path(folder).mkdir()
    plan = make_plan(env, algorithm, steps=10_000, overrides=overrides)
    Path(folder, "config.json").write_bytes(describe(plan))
    return Path(folder)


def forget_module():
    """As in a new process, except that importing `mine` would now be noticed."""
    sys.modules.pop("mine", None)


def install(monkeypatch, *entry_points):
    info = Path("site/mine-1.0.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("\n".join(["[maqac]", *entry_points]))
    Path("mine.py").rename("site/mine.py")
    monkeypatch.syspath_prepend(Path("site").resolve())

"""A run records what tells a user's learners and envs apart, however they are written."""

import dataclasses
import time
import typing
from pathlib import Path

import flax.struct
import jax
import jax.numpy as jnp
import pytest

import maqac
from maqac import envs, settings
from maqac.runs.config import reruns
from maqac.runs.config.env import StoredEnv
from maqac.runs.config.learner import StoredLearner
from tests.own.project import SOURCE, TINY, planned, refusal, stored
from tests.probes import Matching
from tests.trivial import Trivial


class Options:
    def __init__(self, pay):
        self.pay = pay


class Paying(envs.Wrapper):
    def __init__(self, env, pay=1.0, options=None):
        super().__init__(env)
        self._pay, self.options, self.created = pay, options, time.perf_counter_ns()


class Forgetful(envs.Wrapper):
    def __init__(self, length=5):
        super().__init__(Matching(length=length))


def test_an_env_is_known_by_its_arguments_and_by_nothing_else():
    def described(*arguments):
        return StoredEnv.of(Paying(Matching(), *arguments))

    assert described(2.0, Options(3)) == described(2.0, Options(3))
    assert described(2.0, Options(3)) != described(2.5, Options(3))
    assert described(2.0, Options(3)) != described(2.0, Options(4))
    assert StoredEnv.of(Forgetful(7)).wrapping == ["Forgetful(length=unknown)"]


def test_fields_are_recorded_from_a_mixin_and_under_a_name_that_masac_has_too():
    class Penalised(flax.struct.PyTreeNode, kw_only=True):
        penalty: float = 0.1

    class Mixed(Penalised, Trivial):
        encoder_width: int = settings.count(32, "of my own encoder")
        gamma: float = 0.5

    recorded = StoredLearner.of(Mixed(penalty=5.0, encoder_width=16)).settings
    assert recorded == {"gamma": 0.5, "penalty": 5.0, "encoder_width": 16}
    with pytest.raises(ValueError, match="gamma must be between 0 and 1"):
        settings.validate(Mixed(gamma=2.0))


def test_functions_and_text_are_static_whatever_their_default():
    class Own(Trivial):
        squash: typing.Callable | None = None
        names: tuple = dataclasses.field(default_factory=lambda: ("a",))
        mode: "typing.Literal['mean', 'sum']" = "mean"

    assert jax.tree.leaves(Own(squash=jnp.tanh)) == [0.99]
    with pytest.raises(ValueError, match="unknown mode 'typo'"):
        maqac.make_trainer(Matching(), Own(mode="typo"))


def test_a_named_instance_keeps_its_values(capsys):
    Path("mine.py").write_text(f"{SOURCE}\nweak, strong = Mine(penalty=0.2), Mine(penalty=9.0)")
    run = planned("run", "mine:matching", "mine:weak")
    line = refusal("train --resume --out run --env mine:matching --algo mine:strong", capsys)
    assert "with penalty 9.0: the run has 0.2" in line
    given = {"algorithm": "mine:strong", "env": "mine:matching", "overrides": {}}
    arguments = reruns.arguments_in(run, given)
    assert (arguments["algorithm"].penalty, arguments["stored"].get("penalty")) == (9.0, None)


def test_a_field_that_is_newer_than_a_run_must_keep_its_default(capsys):
    config = planned("run", "mine:matching", "mine:Mine") / "config.json"
    config.write_text(config.read_text().replace('"penalty": 1.0,', ""))
    assert "penalty" not in stored("run")["algorithm"]["settings"]
    flags = "--env mine:matching --algo mine:Mine --penalty 7"
    assert "with penalty 7.0: the run has 1.0" in refusal(
        f"train --resume --out run {flags}", capsys
    )


def test_an_error_in_a_users_code_comes_with_its_line(capsys):
    bug = "class Bug(Trivial):\n    def init(self, *_):\n        jnp.broadcast_to(jnp.ones(2), 3)"
    Path("mine.py").write_text(f"{SOURCE}\n{bug}")
    line = refusal(f"train --env mine:matching --algo mine:Bug {TINY} --steps 20", capsys)
    assert line.endswith(f"mine.py, line {SOURCE.count(chr(10)) + 4})")

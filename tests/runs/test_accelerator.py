"""With the accelerator preset, a run saves by the clock and evaluates beside its training."""

import json
import shutil
import signal
import threading
from concurrent.futures import Future
from pathlib import Path

import jax
import pytest

import maqac
from maqac.runs import checkpoints, loop, programs
from maqac.runs.position import Position
from tests.probes import SMALL
from tests.runs.comparing import assert_same_bits, lines

OPTIONS = SMALL | {
    "env": "mamujoco-reacher-2x1",
    "actor_width": 8,
    "critic_width": 8,
    "steps": 1600,
    "eval_every": 400,
    "eval_episodes": 2,
    "progress": False,
}


@pytest.fixture(scope="module")
def waited(tmp_path_factory):
    """The same run under the other preset, which waits for each evaluation and saves after it."""
    return maqac.train(out=tmp_path_factory.mktemp("cpu"), preset="cpu", **OPTIONS).run_dir


@pytest.fixture
def saves(monkeypatch):
    steps, save = [], checkpoints.save
    monkeypatch.setattr(checkpoints, "save", lambda *x: steps.append(x[1]) or save(*x))
    return steps


def test_training_goes_on_during_an_evaluation_and_no_result_changes(waited, saves, monkeypatch):
    score, advance = programs.Programs.score, loop.Loop._train
    held, chunks_meanwhile = [], []

    def slow_score(self, weights, index):
        if index != 1:
            return score(self, weights, index)
        held.append((Future(), score(self, weights, index)))
        return held[0][0]

    def train(self, iterations):
        advance(self, iterations)
        if held and not held[0][0].done():
            chunks_meanwhile.append(self.position.steps)
            if self.position.steps == 800:  # the next evaluation has to wait for this one
                threading.Timer(0.05, held[0][0].set_result, [held[0][1].result()]).start()

    monkeypatch.setattr(programs.Programs, "score", slow_score)
    monkeypatch.setattr(loop.Loop, "_train", train)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 1e9)
    maqac.train(out="run", preset="accelerator", **OPTIONS)
    assert chunks_meanwhile == [512, 768, 800]
    assert saves == [64, 1600]
    assert lines("run") == lines(waited)
    assert_same_bits("run", waited)
    assert set(Position.read(checkpoints.latest(Path("run"))).seconds) == {"training", "evaluation"}


def test_a_run_that_is_saved_by_the_clock_resumes_to_the_same_bits(waited, saves, monkeypatch):
    def interrupt(record):
        if record["step"] == 800:
            signal.raise_signal(signal.SIGINT)

    compiled, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda x, how: compiled.append(how) or compile(x, how)
    )
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "_TRAINING_PER_SAVE", 0)
    with pytest.raises(KeyboardInterrupt):
        maqac.train(
            out="run", preset="accelerator", deterministic=True, callback=interrupt, **OPTIONS
        )
    assert saves[:7] == [64, 72, 256, 400, 512, 768, 800]
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_SAVES", 1e9)
    maqac.train(out="run", resume=True, preset="auto", progress=False)
    stored = json.loads(Path("run/config.json").read_text())
    assert (stored["preset"], stored["checkpoint_every"]) == ("accelerator", None)
    assert {how["xla_gpu_deterministic_ops"] for how in compiled} == {True}
    assert lines("run") == lines(waited)
    assert_same_bits("run", waited)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"preset": "accelerator"}, 'with preset "accelerator": the run has "cpu"'),
        ({"deterministic": True}, "with deterministic true: the run has false"),
    ],
)
def test_a_run_keeps_its_preset_and_its_determinism(waited, change, message):
    shutil.copytree(waited, "run")
    with pytest.raises(ValueError, match=message):
        maqac.train(out="run", resume=True, steps=2000, **change)

"""`StopTraining`, `TrainResult.history`, and the Optuna script that is built on them."""

import json
import runpy
import sys
from pathlib import Path

import chex
import optuna
import pytest

import maqac
from maqac.runs.execution.programs import Programs
from maqac.runs.storage import checkpoints
from tests.probes import SMALL, Matching, small
from tests.runs.comparing import assert_same_bits, lines
from tests.runs.test_processes import CPU, free_port
from tests.runs.test_resume import OPTIONS, logged


def stop_at(step, seen=None):
    def callback(line):
        if seen is not None:
            seen.append(line)
        if line["step"] >= step:
            raise maqac.StopTraining("good enough")

    return callback


def written(folder):
    return [json.loads(x) for x in Path(folder, "metrics.jsonl").read_text().splitlines()]


def resume(**options):
    return maqac.train(Matching(), out="run", resume=True, **{"progress": False} | options)


def test_a_run_that_is_stopped_again_and_again_ends_like_one_that_never_was(trivial, capsys):
    whole = maqac.train(Matching(), out="whole", steps=1000, **OPTIONS)
    assert whole.history == written("whole")
    assert not whole.stopped

    first = maqac.train(Matching(), out="run", steps=1000, callback=stop_at(0), **OPTIONS)
    assert (first.steps, first.stopped, len(first.history)) == (64, True, 1)
    assert Path("run/curve.png").read_bytes().startswith(b"\x89PNG")

    second = resume(callback=stop_at(400), progress=True)
    assert "Stopped early (good enough); saved step 400" in capsys.readouterr().out
    assert (second.steps, second.stopped) == (400, True)
    assert second.history == written("run")
    assert [line["step"] for line in second.history] == [64, 200, 400]
    assert second.eval_return == whole.history[2]["eval_return"]
    assert [path.name for path in checkpoints.complete(Path("run"))] == ["400"]
    assert list(logged("run", "eval_return")) == [64, 200, 400]
    chex.assert_trees_all_equal(maqac.load("run"), second.policy)

    last = resume(callback=stop_at(1000))  # too late to cut anything short
    assert (last.steps, last.stopped) == (1000, False)
    assert lines("run") == lines("whole")
    assert_same_bits("run", "whole")
    assert resume().history == last.history == written("run")


def test_a_stop_that_answers_a_late_evaluation_scores_the_weights_that_are_returned(
    trivial, monkeypatch
):
    score = Programs.score

    def late(self, weights, count):
        """As on an accelerator's host: the result is there only after the next chunk."""
        self.scores_on_host = False
        result, answers = score(self, weights, count), [True, False]
        self.scores_on_host, result.done = True, lambda: not answers or answers.pop()
        return result

    options = OPTIONS | {"steps": 2000, "eval_every": 400}
    with monkeypatch.context() as patch:
        patch.setattr(Programs, "score", late)
        result = maqac.train(Matching(), out="run", callback=stop_at(400), **options)
    assert (result.steps, result.stopped) == (504, True)
    assert [line["step"] for line in result.history] == [64, 400, 504]
    assert result.eval_return == result.history[-1]["eval_return"]
    assert [line["step"] for line in resume(steps=800).history] == [64, 400, 800]


@pytest.mark.slow
def test_a_stop_ends_every_cell_of_a_sweep_and_the_callback_misses_no_line():
    options = SMALL | {"steps": 240, "eval_every": 80, "eval_episodes": 4, "progress": False}
    seen, sweep = [], {"critic_lr": [1e30, 3e-3], "gamma": [0.5, 0.9]}
    result = maqac.train(
        Matching(), small(), seed=5, seeds=2, sweep=sweep, callback=stop_at(160, seen), **options
    )
    assert (result.steps, result.stopped) == (160, True)
    assert seen == result.history == written(result.run_dir)
    assert [line["cell"] for line in seen if line["step"] == 160] == [4, 5, 6, 7]
    assert checkpoints.latest(result.run_dir).name == "160"


TWO_HOSTS = """
import sys
import jax
address = f"127.0.0.1:{sys.argv[1]}"
jax.distributed.initialize(
    address, 2, int(sys.argv[2]), coordinator_bind_address=address,
    cluster_detection_method="deactivate",
)
import maqac
from tests.probes import SMALL, Matching
from tests.trivial import Trivial

def stop(line):
    if line["step"] == 400:
        raise maqac.StopTraining

options = SMALL | {"steps": 2000, "eval_every": 200, "eval_episodes": 4, "progress": False}
result = maqac.train(Matching(), Trivial(), out="run", callback=stop, **options)
assert not jax.config.jax_enable_compilation_cache  # from which only the first host would read
print("ended", result.steps, result.stopped, [line["step"] for line in result.history])
"""


@pytest.mark.slow
def test_the_first_hosts_callback_stops_the_other_host_too(python):
    port = free_port()
    processes = [python("-c", TWO_HOSTS, port, index, wait=False, **CPU) for index in range(2)]
    try:
        for process in processes:
            output, errors = process.communicate(timeout=300)
            assert "ended 400 True [64, 200, 400]" in output, errors
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert checkpoints.latest(Path("run")).name == "400"


@pytest.mark.slow
def test_the_optuna_script_prunes_a_trial_that_learns_too_slowly(monkeypatch):
    def with_two_trials(**options):
        study = create(**options)
        for rate in (3e-3, 1e-5):
            study.enqueue_trial({"actor_lr": rate, "critic_lr": rate})
        return study

    create, train = optuna.create_study, maqac.train
    tiny = SMALL | {"actor_width": 32, "actor_depth": 1, "critic_width": 32}
    monkeypatch.setattr(optuna, "create_study", with_two_trials)
    monkeypatch.setattr(maqac, "train", lambda *x, **y: train(*x, **y, **tiny))
    script = Path(__file__).parents[2] / "scripts" / "tune_optuna.py"
    flags = "--env tests.probes:Matching --trials 2 --startup-trials 1 --steps 3000 --evaluations 3"
    monkeypatch.setattr(sys, "argv", [str(script), *flags.split()])
    good, slow = runpy.run_path(str(script), run_name="__main__")["study"].trials
    assert (good.state.name, slow.state.name) == ("COMPLETE", "PRUNED")
    assert good.value == lines("tuning/trial_0")[-1]["eval_return"]
    assert checkpoints.latest(Path("tuning/trial_0")).name == "3000"
    assert int(checkpoints.latest(Path("tuning/trial_1")).name) == slow.last_step < 3000

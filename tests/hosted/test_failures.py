"""However an outside env fails, in this process or in a worker, the run saves and says so."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import psutil
import pytest

import maqac
from maqac import envs, rollout
from maqac.runs.storage import checkpoints
from maqac_envs.hosted import copies, errors, workers
from tests.conftest import ROOT
from tests.hosted.outside import Aim
from tests.hosted.test_runs import QUICK
from tests.trivial import Trivial

KEY = jax.random.key(0)


class Failing(Aim):
    """Does `how` in the call number `at` of the method `where`, once it has played."""

    def __init__(self, how, where, at):
        super().__init__()
        self.how, self.where, self.calls_left, self.age = how, where, at, None

    def reset(self, **options):
        self.count("reset")
        return super().reset(**options)

    def step(self, action):
        self.count("step")
        return super().step(action)

    def close(self):
        if self.age is not None:
            self.count("close")

    def count(self, method):
        self.calls_left -= method == self.where
        if method == self.where and self.calls_left == 0:
            Path(f"{os.getpid()}.pid").touch()
            getattr(self, self.how)()

    def exit(self):
        sys.exit()

    def vanish(self):
        os._exit(0)

    def crash(self):
        ctypes.string_at(0)

    def hang(self):
        while True:
            try:
                time.sleep(1000)
            except Exception:
                continue

    def end_the_job(self):
        """As a scheduler does, which signals every process."""
        for process in (os.getpid(), os.getppid()):
            os.kill(process, signal.SIGTERM)

    def hang_after_the_job_ends(self):
        self.end_the_job()
        self.hang()


def failing(how, where, at, workers=0):
    return envs.from_gymnasium(lambda: Failing(how, where, at), workers=workers)


def still(key, obs):
    return jnp.zeros((1, 1))


def saved_step():
    return int(checkpoints.latest(Path("run")).name)


@pytest.fixture
def impatient(monkeypatch):
    for module in (copies, workers):
        monkeypatch.setattr(module, "SECONDS_TO_CLOSE", 0.1)
    monkeypatch.setattr("maqac.runs.execution.stopping._SECONDS_OF_PATIENCE", 1)


@pytest.fixture
def no_process_is_left():
    before = psutil.Process().children()
    yield
    assert psutil.Process().children() == before


@pytest.mark.parametrize(("where", "at", "step"), [("step", 14, 64), ("reset", 3, 48)])
def test_an_env_that_calls_exit_fails_the_run_after_it_has_saved(where, at, step):
    """Each of the 4 copies makes a reset and 5 steps, again and again."""
    with pytest.raises(envs.HostEnvError, match=r"the env called sys\.exit"):
        maqac.train(failing("exit", where, at), Trivial(), steps=400, out="run", **QUICK)
    assert saved_step() == step


def test_an_env_that_calls_exit_fails_an_evaluation_and_then_starts_afresh():
    env = failing("exit", "step", 7)
    assert rollout.evaluate(KEY, env, still, episodes=2).lengths.tolist() == [5, 5]
    with pytest.raises(envs.HostEnvError, match=r"the env called sys\.exit"):
        rollout.evaluate(KEY, env, still, episodes=2)
    assert rollout.evaluate(KEY, env, still, episodes=2).lengths.tolist() == [5, 5]


@pytest.mark.parametrize("how", ["exit", "hang"])
def test_an_env_that_cannot_close_costs_no_result(impatient, how):
    result = maqac.train(failing(how, "close", 1), Trivial(), steps=64, out="run", **QUICK)
    assert result.steps == saved_step() == 64
    assert list(Path().glob("*.pid"))


def test_only_a_call_to_an_env_is_abandoned():
    errors.abandon_call()
    with pytest.raises(envs.HostEnvError, match="did not answer"), errors.abandoning_after(0.01):
        errors.call_env(Failing("hang", "step", 1).hang)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "said"),
    [("exit", r"called sys\.exit"), ("vanish", "exit status 0"), ("crash", "died of SIGSEGV")],
)
def test_a_worker_that_ends_fails_the_run_after_it_has_saved(no_process_is_left, how, said):
    with pytest.raises(envs.HostEnvError, match=said):
        maqac.train(failing(how, "step", 14, workers=1), Trivial(), steps=400, out="run", **QUICK)
    assert saved_step() == 64


class Terminated(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("how", ["end_the_job", "hang_after_the_job_ends"])
def test_sigterm_to_every_process_saves(impatient, no_process_is_left, how):
    def terminate(number, frame):
        raise Terminated

    usual = signal.signal(signal.SIGTERM, terminate)
    try:
        with pytest.raises(Terminated):
            maqac.train(failing(how, "step", 14, 1), Trivial(), steps=10**6, out="run", **QUICK)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert saved_step() > 64 if how == "end_the_job" else saved_step() == 64


@pytest.mark.slow
def test_a_hanging_worker_ends_when_its_parent_is_killed():
    code = (
        f"from {__name__} import *; "
        "rollout.evaluate(KEY, failing('hang', 'step', 1, workers=1), still, episodes=1)"
    )
    path = os.pathsep.join(str(ROOT / part) for part in (".", "envs", "rollout"))
    parent = subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path})
    try:
        while not (found := list(Path().glob("*.pid"))):
            assert parent.poll() is None
            time.sleep(0.1)
        worker = psutil.Process(int(found[0].stem))
    finally:
        parent.kill()
        parent.wait()
    for _ in range(600):
        try:
            if worker.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    worker.kill()
    pytest.fail("the worker has outlived its parent")

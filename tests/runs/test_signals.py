"""Whatever stops a run, it saves what it has learned, and its exit status says what happened."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import maqac
from maqac import envs
from maqac.cli import main
from maqac.runs.execution import stopping
from maqac.runs.storage import checkpoints
from tests.conftest import ROOT
from tests.probes import Matching
from tests.runs.comparing import lines
from tests.runs.test_processes import CPU, free_port, wait_until
from tests.runs.test_resume import OPTIONS, logged
from tests.trivial import Trivial

SMALL = {"num_envs": 4, "batch_size": 8, "updates_per_step": 1, "warmup_steps": 16}
FLAGS = [
    *("train", "--out=run", "--algo=tests.trivial:Trivial", "--eval-episodes=2"),
    *("--steps=1e9", "--eval-every=1e9"),
    *(f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()),
]


class Stalling(gymnasium.Env):
    """At its step `at` it sends this process SIGTERM, and then does `how`."""

    action_space = observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, at, how):
        self.at, self.how, self.steps = at, how, 0

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        if self.steps == self.at:
            os.kill(os.getpid(), signal.SIGTERM)
            if self.how == "raise":  # as when the signal has killed its simulator
                raise ConnectionResetError
            mutex = ctypes.create_string_buffer(64)
            while self.how == "deadlock":
                ctypes.CDLL(None).pthread_mutex_lock(mutex)
            time.sleep(1000)
        return np.zeros(1, np.float32), 1.0, False, self.age >= 5, {}


def stalling(at, how):
    return envs.from_gymnasium(lambda: Stalling(at, how), workers=0)


def exiting():
    sys.exit()


def saved_step():
    return int(checkpoints.latest(Path("run")).name)


class Terminated(Exception):
    pass


@pytest.fixture
def terminable(monkeypatch):
    def terminate(number, frame):
        raise Terminated

    monkeypatch.setattr(stopping, "_SECONDS_OF_PATIENCE", 0.1)
    usual = signal.signal(signal.SIGTERM, terminate)
    yield
    assert signal.signal(signal.SIGTERM, usual) is terminate
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


@pytest.mark.parametrize(("at", "how"), [(3, "sleep"), (20, "sleep"), (20, "raise")])
def test_sigterm_saves_in_spite_of_the_env(terminable, at, how):
    """In the warm-up, and in training."""
    options = SMALL | {"steps": 10**6, "eval_episodes": 2, "progress": False}
    with pytest.raises(Terminated):
        maqac.train(stalling(at, how), Trivial(), out="run", **options)
    assert saved_step() == 4 * (at + at // 6)  # a reset is a step too


def test_a_repeated_sigterm_still_waits_for_the_save(terminable, trivial):
    def twice(line):
        for _ in range(2 * (line["step"] == 400)):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Terminated):
        maqac.train(Matching(), out="run", steps=2000, callback=twice, **OPTIONS)
    assert saved_step() == 400


def test_runs_that_begin_in_one_second_keep_each_others_logs(trivial, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1.8e9)
    maqac.train(Matching(), out="run", steps=200, **OPTIONS)
    for steps in (400, 600):
        maqac.train(Matching(), out="run", steps=steps, resume=True, progress=False)
    assert list(logged("run", "eval_return")) == [64, 200, 400, 600]


def test_code_that_calls_exit_does_not_pass_for_a_success(capsys):
    assert main([*FLAGS, f"--env={__name__}:exiting"]) == 1
    assert "sys.exit" in capsys.readouterr().err


@pytest.fixture
def command():
    """Starts `maqac` in a process group of its own, with all its output in `output`."""
    started = []

    def start(*words, output=subprocess.DEVNULL):
        path = os.pathsep.join(str(ROOT / part) for part in (".", "envs", "rollout"))
        process = subprocess.Popen(
            [sys.executable, "-m", "maqac", *words],
            env=os.environ | CPU | {"PYTHONPATH": path},
            stdout=output,
            stderr=output,
            process_group=0,
        )
        started.append(process)
        return process

    usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup's would be inherited
    yield start
    signal.signal(signal.SIGHUP, usual)
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_closing_the_terminal_saves_and_evaluates(command, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    terminal, device = os.openpty()
    process, screen = command(*FLAGS, "--env=tests.probes:Matching", output=device), b""
    os.close(device)
    while b"steps/s" not in screen:
        screen += os.read(terminal, 4096)
    os.close(terminal)
    for _ in range(2):  # from the shell, and from the kernel
        os.killpg(process.pid, signal.SIGHUP)
    assert process.wait(120) == -signal.SIGHUP
    assert lines("run")[-1]["step"] == saved_step() > 16


@pytest.mark.slow
def test_a_schedulers_warning_saves_before_it_ends_the_run(command):
    process = command(*FLAGS, "--env=tests.probes:Matching", output=subprocess.PIPE)
    next(line for line in process.stdout if b"steps/s" in line)
    process.send_signal(signal.SIGUSR1)
    process.communicate(timeout=120)
    assert process.returncode == -signal.SIGUSR1
    assert lines("run")[-1]["step"] == saved_step() > 16


@pytest.mark.slow
def test_a_run_whose_output_is_not_read_succeeds(command):
    reader, writer = os.pipe()
    os.close(reader)
    process = command(*FLAGS, "--env=tests.probes:Matching", "--steps=80", output=writer)
    os.close(writer)
    assert (process.wait(200), saved_step()) == (0, 80)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a mutex of zeros")
def test_the_command_saves_while_the_env_is_stuck_in_native_code(command):
    options = ("--env-option=at=20", "--env-option=how=deadlock")
    process = command(*FLAGS, f"--env={__name__}:stalling", *options)
    assert (process.wait(200), saved_step()) == (128 + signal.SIGTERM, 92)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["waiting", "compiling", "training"])
def test_sigterm_ends_a_distributed_run_at_any_moment(command, moment):
    port = free_port()
    words = [*FLAGS, "--env=tests.probes:Matching", "--checkpoint-every=1000"]
    words += [f"--coordinator=127.0.0.1:{port}"]
    processes = [
        command(*words, "--processes=2", f"--process-id={index}")
        for index in range(1 if moment == "waiting" else 2)
    ]

    def has_come():
        if moment == "waiting":
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0
        if moment == "compiling":
            return Path("run/config.json").exists()
        return len(checkpoints.complete(Path("run"))) > 1

    wait_until(has_come, processes[0])
    processes[0].terminate()
    for process in processes if moment == "training" else processes[:1]:
        assert process.wait(120) in (-signal.SIGTERM, 128 + signal.SIGTERM)
    if moment == "training":
        assert lines("run")[-1]["step"] == saved_step() > 16
    else:
        assert not Path("run").exists()

"""Ctrl-C in real processes, which would otherwise wait for ever."""

import signal
from pathlib import Path

import pytest

from maqac.runs.storage import checkpoints
from maqac.runs.storage.position import Position

pytestmark = pytest.mark.slow

PRELUDE = """
import os, signal, sys, threading
from maqac.cli import main

def stuck(*arguments, **options):
    '''As in XLA: Python's handlers do not run, and the call does not return.'''
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, lambda *_: None)
    os.write(1, b"stuck\\n")
    threading.Event().wait()

sys.argv[1:] = '''train --env tests.probes:Matching --algo tests.trivial:Trivial --out run
    --num-envs 8 --batch-size 64 --updates-per-step 2 --replay-size 4096 --warmup-steps 64
    --eval-episodes 1 --steps 400 --checkpoint-every 200'''.split()
"""


@pytest.fixture
def stuck(python):
    """A `maqac train` that has come to the place where `patch` put `stuck`."""
    started = []

    def start(patch):
        started.append(process := python("-c", f"{PRELUDE}{patch}\nsys.exit(main())", wait=False))
        assert any("stuck" in line for line in process.stdout), process.communicate()
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    "patch",
    [
        "import jax; jax.stages.Lowered.compile = stuck",
        "from maqac.runs.execution.programs import Programs; Programs.start = stuck",
    ],
    ids=["in the background", "on the main thread"],
)
def test_ctrl_c_ends_a_compilation_and_frees_the_folder(stuck, patch):
    process = stuck(patch)
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("maqac: interrupted\n", 130)
    assert not list(Path().iterdir())


def test_a_second_ctrl_c_ends_a_save_and_keeps_the_last_checkpoint(stuck):
    process = stuck(
        "from maqac.runs.storage import checkpoints; real = checkpoints.sync\n"
        "checkpoints.sync = lambda path: (stuck if '/200.' in str(path) else real)(path)"
    )
    process.send_signal(signal.SIGINT)
    assert "saving before it stops" in process.stderr.readline()
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == 130
    assert Position.read(checkpoints.latest(Path("run"))).steps == 64


def test_ctrl_c_in_a_finalizer_is_as_quiet_as_any_other_and_other_errors_there_are_shown(python):
    """Python prints what a `__del__` or a callback of the collector raises, and goes on."""
    program = """
import signal, sys, threading
import maqac.cli

class Faulty:
    def __del__(self):
        raise LookupError("a fault of its own")

class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def work(*_):
    Faulty()
    Interrupted()
    threading.Event().wait()

maqac.cli._carry_out = work
sys.exit(maqac.cli.main())
"""
    process = python("-c", program, wait=False)
    errors = process.communicate(timeout=60)[1]
    assert errors.endswith("LookupError: a fault of its own\nmaqac: interrupted\n")
    assert process.returncode == 130

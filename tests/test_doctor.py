"""`maqac doctor`, on this machine and on made-up ones."""

import json
import sys
from pathlib import Path

import jax
import pytest

from maqac.cli import main
from maqac.diagnosis import engines, examination, gpus, training
from maqac.diagnosis.findings import finding
from maqac_envs.physics.c_engine import CPhysics

JAX = {"jaxlib": "0.10.2"}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets up a machine whose nvidia-smi prints `answer`, or that has none."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "_PCI_DEVICES", tmp_path / "pci")
    usual = jax.config.values["jax_platforms"]
    jax.devices()  # started, so that the setting below only tells of a user's choice
    jax.config.update("jax_platforms", None)

    def set_up(answer=None, status=0, *, vendor=None):
        if answer:
            Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\nexit {status}\n")
            Path("nvidia-smi").chmod(0o755)
        if vendor:
            Path("pci/0").mkdir(parents=True)
            Path("pci/0/vendor").write_text(f"{vendor}\n")
            Path("pci/0/class").write_text("0x030200\n")

    yield set_up
    jax.config.update("jax_platforms", usual)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script")
@pytest.mark.parametrize(
    ("answer", "plugins", "message"),
    [
        ("NVIDIA H100, 580.65.06, 9.0", {}, 'not installed; pip install "maqac[cuda13]"'),
        ("Tesla T4, 535.104.05, 7.5", {}, 'not installed; pip install "maqac[cuda12]"'),
        ("Tesla V100, 580.65.06, 7.0", {13: "0.10.2"}, "CUDA 13 needs at least 580 and 7.5"),
        ("Tesla T4, 470.82.01, 7.5", {12: "0.10.2"}, "JAX needs at least 525"),
        ("NVIDIA H100, 580.65.06, 9.0", {13: "0.9.0"}, "plugin is 0.9.0, and jaxlib 0.10.2"),
        ("NVIDIA H100, 580.65.06, 9.0", {13: "0.10.2"}, "JAX says: Unknown backend cuda"),
    ],
)
def test_it_says_why_a_gpu_is_unused(machine, answer, plugins, message):
    machine(answer)
    found = gpus.check(JAX | {f"jax-cuda{cuda}-plugin": x for cuda, x in plugins.items()})
    assert found["status"] == "failed"
    assert answer.split(",")[0] in found["message"]
    assert message in found["message"]


def test_a_gpu_that_the_user_has_hidden_is_no_failure(machine, monkeypatch):
    machine("NVIDIA H100, 580.65.06, 9.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.check(JAX)["message"].endswith("because CUDA_VISIBLE_DEVICES is ''")
    jax.config.update("jax_platforms", "cpu")
    found = gpus.check(JAX)
    assert (found["status"], found["ok"]) == ("warning", True)
    assert found["message"].endswith("because JAX_PLATFORMS is 'cpu'")


@pytest.mark.parametrize(
    ("setup", "status", "message"),
    [
        ({}, "skipped", "no usable NVIDIA GPU"),
        ({"vendor": "0x8086"}, "skipped", "no usable NVIDIA GPU"),
        ({"vendor": "0x10de"}, "failed", "no working driver: nvidia-smi is not installed"),
        ({"vendor": "0x10de", "answer": "NVML mismatch", "status": 9}, "failed", "NVML mismatch"),
    ],
)
def test_a_gpu_without_a_driver_is_told_from_no_gpu(machine, setup, status, message):
    machine(**setup)
    found = gpus.check(JAX)
    assert found["status"] == status
    assert message in found["message"]


@pytest.mark.parametrize(("scale", "status"), [(1, "passed"), (0.99, "failed"), (1e30, "failed")])
def test_an_engine_whose_motors_are_off_by_a_percent_fails(monkeypatch, scale, status):
    step = CPhysics._step
    monkeypatch.setattr(CPhysics, "_step", lambda self, x, ctrl: step(self, x, scale * ctrl))
    monkeypatch.setattr(engines, "_SECONDS", 0)
    (found,) = engines.check("c")
    assert found["status"] == status
    assert found["steps_per_second"] > 0


def test_a_crash_costs_one_check_and_makes_the_command_fail(monkeypatch, capsys):
    devices = finding("devices", "passed", "") | {"devices": [{"kind": "made up"}]}
    script = f"""
import os, sys
if sys.argv[1] == "devices": print("a library's line", {examination._MARK + json.dumps(devices)!r})
if sys.argv[1] == "engine mjx": print("illegal address", file=sys.stderr); os._exit(3)
if sys.argv[1] == "engine warp": os.kill(os.getpid(), 9)
"""
    monkeypatch.setattr(examination, "_SERVE", script)
    assert main(["doctor", "--json"]) == 1
    output, errors = capsys.readouterr()
    report = json.loads(output)
    assert (report["ok"], report["devices"]) == (False, [{"kind": "made up"}])
    assert [check["message"] for check in report["checks"][1:]] == [
        "its process ended with exit status 3; it logged: illegal address",
        "its process ended with Killed",
    ]
    assert errors == "maqac: error: this machine failed these checks: engine mjx, engine warp\n"


def test_a_backend_that_cannot_start_is_the_one_finding(monkeypatch, capsys):
    monkeypatch.setenv("JAX_PLATFORMS", "nonsense")
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    assert main(["doctor"]) == 1
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("failed   devices          JAX cannot start: ")
    assert "nonsense" in last


@pytest.mark.parametrize(
    ("helps", "status"), [(True, "warning"), (False, "failed")], ids=["helps", "does not help"]
)
def test_runs_that_differ_are_tried_again_with_the_deterministic_flag(monkeypatch, helps, status):
    made = []

    def train(out, steps, *, deterministic=False, resume=False):
        noise = 0 if deterministic and helps else len(made)
        policy = training.Policy(None, {"weight": noise}, None)
        made.append(policy)
        return training._Run(policy, [{"eval_return": -5 + noise}])

    monkeypatch.setattr(training, "_train", train)
    monkeypatch.setattr(training, "load", lambda folder: made[-1])
    assert [found["status"] for found in training.check()] == ["passed", "passed", status]


@pytest.mark.slow
def test_this_machine_learns_resumes_and_repeats(optimized):
    assert {found["name"]: found["status"] for found in training.check()} == {
        "training": "passed",
        "save and resume": "passed",
        "same seed twice": "passed",
    }

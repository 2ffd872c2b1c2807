"""Threads follow a container's CPU quota, and sizes that cannot fit are refused at once."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from maqac import envs, make_trainer, rollout
from maqac.cli import video
from maqac.runs.execution import memory
from maqac_envs import machine
from tests.hosted.outside import Aim, aim
from tests.probes import Probe, small_trainer

V1 = {"cpu/job/cpu.cfs_period_us": 100_000}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts the process into the cgroups `own`, which have these files, on a machine of 64 cores."""

    def enter(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(machine, "_visible_cores", lambda: 64)

    return enter


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/job", V1 | {"cpu/job/cpu.cfs_quota_us": 400_000}, 4),
        ("2:cpu,cpuacct:/job", V1 | {"cpu/job/cpu.cfs_quota_us": -1}, 64),
        ("3:cpuset:/job\n2:cpu:/other", V1 | {"cpu/job/cpu.cfs_quota_us": 400_000}, 64),
        # Docker mounts the container's own group as the root.
        ("2:cpu:/docker/id", {"cpu/cpu.cfs_quota_us": 150_000, "cpu/cpu.cfs_period_us": 50_000}, 3),
    ],
)
def test_the_cores_are_those_of_the_cpu_quota(container, own, files, expected):
    container(own, files)
    assert machine.usable_cores() == expected


@pytest.mark.parametrize(("given", "expected"), [({}, "2"), ({"PJRT_NPROC": "5"}, "5")])
def test_xla_is_told_the_quota_unless_the_user_has_chosen(container, monkeypatch, given, expected):
    container("0::/", {"cpu.max": "200000 100000"})
    monkeypatch.setattr(machine.os, "environ", variables := dict(given))
    machine.limit_xla_threads()
    blas = {"OPENBLAS_NUM_THREADS": "2", "OPENBLAS_THREAD_TIMEOUT": "16"}
    assert variables == {"PJRT_NPROC": expected, **blas}


@pytest.mark.parametrize(
    ("own", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_process_above_its_containers_memory_limit_has_none_free(container, own, file):
    container(own, {file: 2**20})
    assert machine.free_memory() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_free_memory_is_within_ulimit():
    code = (
        "import psutil, resource; from maqac_envs.machine import free_memory;"
        "limit = psutil.Process().memory_info().vms + 10**8;"
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit)); print(free_memory())"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(
        10**8, rel=0.1
    )


@pytest.fixture
def two_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 2 * 10**9)
    monkeypatch.setattr(video, "free_memory", lambda: 2 * 10**9)


@pytest.mark.parametrize(
    ("learner", "trainer", "run", "said"),
    [
        ({"actor_width": 10**5, "actor_depth": 2}, {}, {}, "GB of memory"),
        ({"critic_width": 20_000}, {}, {}, "the networks need"),
        ({"critic_width": 512}, {"batch_size": 10**6}, {}, "batch_size 1,000,000 needs"),
        ({}, {"n_step": 10_000, "batch_size": 10**5}, {}, "n_step 10,000 needs"),
        ({}, {"updates_per_step": 10**8}, {}, "updates_per_step 100,000,000 needs"),
        ({}, {"num_envs": 10**8}, {}, "num_envs 100,000,000 needs"),
        ({"actor_width": 2000}, {}, {"eval_episodes": 10**6}, "eval_episodes 1,000,000 needs"),
        ({}, {}, {"eval_episodes": 10**10}, "eval_episodes must be at most 1,000,000"),
        ({}, {}, {"cells": 100_000}, "lower seeds or sweep"),
    ],
)
def test_a_size_that_cannot_fit_is_named(two_gigabytes, learner, trainer, run, said):
    usual = small_trainer(Probe())
    large = usual.replace(algorithm=usual.algorithm.replace(**learner), **trainer)
    with pytest.raises(ValueError, match=said):
        memory.require_memory(large, **run)


def test_a_rollout_that_cannot_fit_is_named(two_gigabytes):
    with pytest.raises(ValueError, match="rollout_steps 100,000,000 needs"):
        memory.require_memory(make_trainer(Probe(), "mappo", rollout_steps=10**8))


class Heavy(Aim):
    def __init__(self):
        super().__init__()
        self.world = np.ones(40 * 10**6, np.uint8)


def test_the_copies_and_the_workers_of_an_outside_env_count(two_gigabytes):
    memory.require_memory(small_trainer(aim(workers=2), num_envs=1000))
    with pytest.raises(ValueError, match="workers 200 needs"):
        memory.require_memory(small_trainer(aim(workers=200), num_envs=200))
    with pytest.raises(ValueError, match=r"num_envs 1,000 needs [1-4]\d\.\d GB"):
        memory.require_memory(small_trainer(envs.from_gymnasium(Heavy), num_envs=1000))


def test_evaluations_and_films_have_limits(two_gigabytes):
    with pytest.raises(ValueError, match="episodes must be at most 1,000,000"):
        rollout.evaluate(jax.random.key(0), aim(), None, episodes=10**10)
    with pytest.raises(ValueError, match="episodes 1,000,000 needs"):
        memory.require_memory_to_evaluate(envs.make("smax-27m_vs_30m"), 10**6)
    with pytest.raises(ValueError, match=r"a GIF of 250 frames of 4096 x 4096 needs 8\.4 GB"):
        video.require_room(Path("film.gif"), 4096, 250)
    video.require_room(Path("film.mp4"), 4096, 250)

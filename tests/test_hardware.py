"""Defaults follow the device. An accelerator is only named here, and its programs only lowered."""

import re

import jax
import pytest

import maqac
from maqac import envs, hardware, settings
from maqac.tuned import TUNED
from tests.probes import CHEETAH, Probe


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.mark.parametrize(
    ("flags", "precision"),
    [("avx2 avx512_bf16", "bfloat16"), ("avx2 avx512f", "float32"), (None, "float32")],
)
def test_a_cpu_gets_bfloat16_only_if_it_has_the_instructions(
    monkeypatch, tmp_path, flags, precision
):
    if flags:
        (tmp_path / "cpuinfo").write_text(f"processor : 0\nflags : {flags}\n")
    monkeypatch.setattr(hardware, "_CPU_DESCRIPTION", tmp_path / "cpuinfo")
    assert maqac.make_trainer().algorithm.precision == precision
    assert maqac.make_trainer(precision="bfloat16").algorithm.precision == "bfloat16"


@pytest.mark.parametrize("task", ["mujoco-reacher", CHEETAH, "traffic"])
def test_an_accelerator_gets_a_thousand_envs_and_large_batches(gpu, task):
    trainer = maqac.make_trainer(task)
    assert trainer.num_envs >= 1000
    assert trainer.batch_size >= 512
    assert trainer.warmup_iterations > trainer.n_step


def test_an_env_on_the_host_keeps_a_cpus_settings(gpu):
    assert maqac.make_trainer(envs.make(CHEETAH, engine="c")).num_envs == TUNED[CHEETAH]["num_envs"]
    assert settings.values(maqac.make_trainer(Probe())) == settings.values(maqac.Trainer)


def test_a_small_replay_lowers_the_default_number_of_envs(gpu):
    assert maqac.make_trainer("traffic", replay_size=1000).num_envs == maqac.Trainer.num_envs


def test_the_other_sizes_follow_the_number_of_envs_that_is_used(gpu):
    usual = settings.values(maqac.Trainer) | TUNED[CHEETAH]
    for factor in (1, 4):
        trainer = maqac.make_trainer(num_envs=factor * usual["num_envs"])
        assert trainer.ramp_steps == factor * usual["ramp_steps"]
        assert trainer.batch_size == factor * usual["batch_size"]
    assert maqac.make_trainer(algorithm="bc").batch_size == usual["batch_size"]


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "leaves_the_device"), [("auto", False), ("c", True)])
def test_an_accelerators_chunk_has_no_callback_and_no_transfer(gpu, engine, leaves_the_device):
    trainer = maqac.make_trainer(envs.make(CHEETAH, engine=engine))
    state = jax.eval_shape(trainer._fresh, jax.random.key(0))
    traced = jax.jit(maqac.Trainer.run).trace(trainer, state, 32)
    if leaves_the_device:  # so the search below can find something
        assert "callback" in traced.lower().as_text()
        return
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in program
        assert not re.findall(r"callback|infeed|outfeed|hlo\.send|hlo\.recv|pinned_host", program)

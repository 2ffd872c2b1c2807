"""Which simulator a SMAX run takes, and what a run keeps of a JaxMARL task's options."""

import json
import sys
from pathlib import Path

import pytest

import maqac
from maqac import envs
from maqac.cli import main
from maqac.runs.config import reruns, resuming
from maqac.runs.config.description import describe, write_limits
from maqac.runs.config.reading import Config
from maqac.runs.migrations import migrate
from maqac.runs.plan import make_plan
from maqac_envs.smax import Battle
from maqac_envs.tasks import layers
from tests.own.project import planned
from tests.reports.folders import study_of, write_run


def is_ours(env):
    return isinstance(list(layers(env))[-1], Battle)


def plan_of(env, **options):
    return make_plan(env, steps=10_000, overrides={}, env_options=options)


def resumed(run, **options):
    return resuming.resumed(run, None, {"overrides": {}, "env_options": options})


def test_training_from_an_id_never_imports_jaxmarl(monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxmarl", None)
    run = planned("run", "smax-3m", "masac")
    again = make_plan(**reruns.arguments_in(run, {"overrides": {}}))
    trainers = maqac.make_trainer("smax-8m"), resumed(run).trainer, again.trainer
    assert all(is_ours(trainer.env) for trainer in trainers)
    assert is_ours(plan_of("smax-3m", simulator="auto", max_steps=100).trainer.env)
    assert Config.read(run).env.options == {}


def test_make_and_evaluation_take_the_same_simulator_as_training():
    assert is_ours(envs.make("smax-3m"))
    assert is_ours(Config.read(planned("run", "smax-3m", "masac")).env.make("run"))


def test_all_else_is_played_by_jaxmarl():
    for options in ({"simulator": "jaxmarl"}, {"walls_cause_death": False}):
        env = plan_of("smax-3m", **options).trainer.env
        assert not is_ours(env) and env.options == options


def test_a_resumed_run_may_change_its_simulator_and_no_other_option():
    run = planned("run", "smax-3m", "masac")
    write_limits(run, resumed(run, simulator="jaxmarl"))
    assert Config.read(run).env.options == {"simulator": "jaxmarl"}
    assert not is_ours(resumed(run).trainer.env)
    assert is_ours(resumed(run, simulator="auto").trainer.env)
    with pytest.raises(ValueError, match="with walls_cause_death false: the run has true"):
        resumed(run, walls_cause_death=False)

    Path("run/config.json").write_bytes(describe(plan_of("mpe-simple-spread", local_ratio=1)))
    assert resumed(run).trainer.env.options == {"local_ratio": 1}
    with pytest.raises(ValueError, match=r"with local_ratio 0\.5: the run has 1\.0"):
        resumed(run, local_ratio=0.5)


def test_a_run_from_before_its_scenario_had_an_id_resumes():
    task = envs.from_jaxmarl("MPE_simple_tag_v3")
    run = planned("run", task.env, "masac")
    assert (task.id, Config.read(run).env.id) == ("mpe-simple-tag", "MPE_simple_tag_v3")
    assert resumed(run).trainer.env.spec == task.spec


def test_a_report_takes_both_simulators_for_one_task():
    write_run("ours")
    write_run("theirs", seed=1, options={"simulator": "jaxmarl"})
    assert {id: list(x.trials) for id, x in study_of()[0].tasks.items()} == {"smax-3m": ["masac"]}
    write_run("other", options={"walls_cause_death": False})
    assert len(study_of()[0].tasks) == 2


@pytest.mark.slow
def test_a_checkpoint_goes_on_in_the_other_simulator():
    tiny = ["--num-envs", "4", "--batch-size", "16", "--replay-size", "1e3", "--eval-episodes", "1"]
    start = ["--env", "smax-3m", "--env-option", "simulator=jaxmarl", "--steps", "400", *tiny]
    assert main(["train", *start, "--out", "run"]) == 0
    more = ["--out", "run", "--resume", "--steps", "800", "--env-option", "simulator=auto"]
    assert main(["train", *more]) == 0
    assert json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["step"] == 800


def test_a_run_that_began_on_jaxmarl_stays_there():
    stored = json.loads(
        describe(make_plan(envs.make("smax-3m", simulator="jaxmarl"), overrides={}))
    )
    assert stored["env"]["options"] == {"simulator": "jaxmarl"}
    stored |= {"format_version": 4, "env": stored["env"] | {"options": {}}}
    migrate(stored)
    assert stored["env"]["options"] == {"simulator": "jaxmarl"}

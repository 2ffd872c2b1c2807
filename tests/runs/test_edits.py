"""An edit to `config.json` takes effect, or is refused by name."""

import functools
import json
import shutil
from pathlib import Path

import pytest

import maqac
from maqac.runs import training
from maqac.runs.config.description import describe
from maqac.runs.config.reading import Config
from maqac.runs.config.setup import has_config
from maqac.runs.plan import make_plan
from tests.probes import Matching
from tests.runs.comparing import files, lines
from tests.runs.test_resume import DATA, OPTIONS

TIME_LIMIT = {"source": "maqac_envs.wrappers:TimeLimit", "options": {"max_steps": 2e1}}


@functools.cache
def written(algorithm="masac", history=1, swept=False):
    overrides, sweep = {"history": history}, {"tau": [0.1, 0.2]} if swept else None
    plan = make_plan("mujoco-reacher", algorithm, steps=10**5, sweep=sweep, overrides=overrides)
    return describe(plan)


def part(config, name):
    *parents, key = name.split(".")
    return functools.reduce(dict.get, parents, config), key


def value(config, name):
    return dict.get(*part(config, name))


def edited(text, edits):
    config = json.loads(text)
    for name, new in edits.items():
        dict.__setitem__(*part(config, name), new)
    return json.dumps(config).encode()


@pytest.fixture
def rerun(monkeypatch):
    """The config that a run from these bytes writes. Nothing is compiled."""

    class Planned(Exception):
        pass

    def stop(folder, plan, out):
        raise Planned(json.loads(describe(plan)))

    def plan(text):
        Path("config.json").write_bytes(text)
        with pytest.raises(Planned) as caught:
            maqac.train(config="config.json")
        return caught.value.args[0]

    monkeypatch.setattr(training.RunFolder, "create", stop)
    return plan


def leaves(config, prefix=""):
    for key, x in config.items():
        if isinstance(x, dict) and x:
            yield from leaves(x, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", x


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["masac", "mappo"])
def test_every_field_takes_effect_or_is_refused_by_name(rerun, algorithm):
    wrong = {}
    for name, old in leaves(json.loads(written(algorithm))):
        if name == "checksum":
            continue
        others = {bool: lambda x: not x, int: lambda x: x * 2 or 2, float: lambda x: x / 2 or 0.5}
        new = others.get(type(old), lambda x: "xyzzy")(old)
        try:
            outcome = value(rerun(edited(written(algorithm), {name: new})), name)
        except ValueError as error:
            words = [name.split(".")[-1].removeprefix("given_"), "xyzzy"]
            if not any(word in str(error).replace(" ", "_") for word in words):
                wrong[name] = str(error)
        else:
            if outcome != new:
                wrong[name] = outcome
    assert wrong == {}


def test_a_count_may_be_written_as_a_float(rerun):
    counts = {"steps": 1e6, "seed": 3.0, "eval_every": 1e4, "trainer.replay_size": 1e4}
    counts |= {"algorithm.settings.actor_width": 32.0, "env.options.render_size": 32.0}
    again = rerun(edited(written(), counts).replace(b"1000000.0", b"1e6"))
    assert [repr(value(again, name)) for name in counts] == [f"{x:.0f}" for x in counts.values()]
    assert repr(Config.read(Path()).make_learner().actor_width) == "32"


@pytest.mark.parametrize(
    ("options", "edits", "message"),
    [
        ({}, {"steps": 1000.5}, "steps: expected 'int"),
        ({}, {"env.spec.max_steps": 20}, "env.spec.max_steps 20, but .* 50.*TimeLimit"),
        ({}, {"env.agent_state": "float32[1, 3]"}, "env.agent_state"),
        ({}, {"env.wrappers": [TIME_LIMIT | {"option": 1}]}, "did you mean 'options'"),
        ({}, {"algorithm.source": "mine:Mine"}, "algorithm.source"),
        ({}, {"device": "gpu"}, "only records where the run was made"),
        ({}, {"env.id": "mujoco-hopper", "env.spec.max_steps": 20}, "env.spec"),
        ({}, {"trainer.gamma": 0.5}, "unknown key in config.json: 'gamma'"),
        ({}, {"devices": 64}, "devices is 64"),
        ({}, {"data": 5}, "data: expected 'str"),
        ({"history": 2}, {"views": {}}, "views"),
        ({"swept": True}, {"algorithm.settings.tau": 0.7}, "sweep.tau overrules it"),
        ({"algorithm": "mappo"}, {"trainer.batch_size": 7}, "batch_size 7, which would change"),
        ({}, {"algorithm.settings.memory_width": 7}, "it goes with memory=gru"),
    ],
)
def test_an_edit_that_can_have_no_effect_is_refused(rerun, options, edits, message):
    with pytest.raises(ValueError, match=message):
        rerun(edited(written(**options), edits))


def test_what_an_edit_outdates_is_renewed(rerun):
    assert rerun(edited(written(), {"env.id": "mujoco-hopper"}))["env"]["spec"]["max_steps"] == 500
    assert rerun(edited(written(history=2), {"trainer.history": 1}))["views"] is None
    shorter = rerun(edited(written(), {"env.wrappers": [TIME_LIMIT]}))
    assert shorter["env"]["spec"]["max_steps"] == 20


@pytest.mark.parametrize("version", [3, 5])
def test_a_released_config_runs_again_and_refuses_an_edit_to_its_spec(rerun, version):
    text = (DATA / f"run_v{version}/run/config.json").read_bytes()
    assert rerun(text)["env"]["spec"] == json.loads(text)["env"]["spec"]
    with pytest.raises(ValueError, match=r"env\.spec\.max_steps 20, but the run would have"):
        rerun(edited(text, {"env.spec.max_steps": 20}))
    assert rerun(edited(text, {"env.wrappers": [TIME_LIMIT]}))["env"]["spec"]["max_steps"] == 20


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_an_editor_saved_again_means_the_same(rerun, encoding):
    config = json.loads(written(), parse_int=float)
    text = json.dumps(config, sort_keys=True, indent="\t").replace("\n", " \r\n")
    assert rerun(text.encode(encoding)) == json.loads(written())
    assert has_config(Path())


def test_a_key_that_was_added_a_second_time_is_refused(rerun):
    with pytest.raises(ValueError, match="it has 'steps' twice"):
        rerun(written().replace(b"{", b'{"steps": 5,', 1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, trivial):
    return maqac.train(Matching(), out=tmp_path_factory.mktemp("run"), steps=200, **OPTIONS).run_dir


def resume(run, edits):
    path = Path(shutil.copytree(run, "run"), "config.json")
    path.write_bytes(edited(path.read_bytes(), edits))
    return lambda *env: maqac.train(*env, out="run", resume=True, progress=False)


@pytest.mark.parametrize(
    "edit",
    [
        {"seed": 1},
        {"steps": 100},
        {"trainer.warmup_steps": 16},
        {"algorithm.settings.gamma": 0.5},
        {"env.spec.max_steps": 3},
        {"data": "elsewhere"},
    ],
    ids=str,
)
def test_a_resumed_run_refuses_an_edit_to_what_it_was_trained_with(trained, edit):
    go_on, before = resume(trained, edit), files("run")
    with pytest.raises(ValueError, match=next(iter(edit))):
        go_on(Matching())
    assert files("run") == before


def test_a_resumed_run_follows_an_edit_to_its_limit_and_its_evaluations(trained):
    assert resume(trained, {"steps": 4e2, "eval_every": 8e1})(Matching()).steps == 400
    assert [line["step"] for line in lines("run")] == [64, 200, 240, 320, 400]


def test_a_released_run_refuses_another_seed():
    with pytest.raises(ValueError, match="with seed 9: the run has"):
        resume(DATA / "run_v3/run", {"seed": 9, "steps": 300})()

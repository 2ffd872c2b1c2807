"""Stopping and going on, in one process. `test_processes.py` kills real ones."""

import json
import shutil
import signal
from pathlib import Path

import chex
import filelock
import pytest
from tensorboardX.proto.event_pb2 import Event

import maqac
from maqac.cli import main
from maqac.runs.config import reading as config
from maqac.runs.config import resuming
from maqac.runs.storage import checkpoints
from maqac_envs.records import FROM_PYTHON
from tests.probes import SMALL, Matching
from tests.runs.comparing import arrays, assert_same_bits, files, lines

DATA = Path(__file__).parent.parent / "data"
OPTIONS = SMALL | {
    "algorithm": "trivial",
    "history": 2,
    "ramp_steps": 800,
    "replay_size": 400,
    "eval_every": 200,
    "eval_episodes": 4,
    "checkpoint_every": 500,
    "tensorboard": True,
    "progress": False,
}


class Crash(Exception):
    pass


@pytest.fixture(scope="module")
def whole(tmp_path_factory, trivial):
    seen, folder = [], tmp_path_factory.mktemp("whole")
    result = maqac.train(Matching(), out=folder, steps=2000, callback=seen.append, **OPTIONS)
    assert seen == [json.loads(x) for x in (folder / "metrics.jsonl").read_text().splitlines()]
    return result


def resume(**options):
    return maqac.train(Matching(), out="run", resume=True, progress=False, **options)


def logged(folder, tag):
    """What TensorBoard shows: a session's start hides the later steps before it."""
    shown = {}
    for path in sorted(Path(folder, "tensorboard").iterdir()):
        rest = path.read_bytes()
        while rest:
            size = int.from_bytes(rest[:8], "little")
            event, rest = Event.FromString(rest[12 : 12 + size]), rest[16 + size :]
            if event.HasField("session_log"):
                shown = {step: x for step, x in shown.items() if step < event.step}
            for value in (value for value in event.summary.value if value.tag == tag):
                assert event.step not in shown
                shown[event.step] = value.simple_value
    return shown


def test_a_run_that_crashed_was_interrupted_and_was_extended_equals_one_that_was_not(whole):
    def crash(record):
        if record["step"] == 800:
            raise Crash

    def interrupt(record):
        if record["step"] == 1000:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Crash):
        maqac.train(Matching(), out="run", resume=True, steps=1200, callback=crash, **OPTIONS)
    assert [path.name for path in checkpoints.complete(Path("run"))] == ["64", "504"]
    assert lines("run")[-1]["step"] == 800
    with pytest.raises(KeyboardInterrupt):
        resume(callback=interrupt)
    result = resume(steps=2000)
    assert lines("run") == lines(whole.run_dir)
    assert_same_bits("run", whole.run_dir)
    chex.assert_trees_all_equal(result.policy, whole.policy)
    assert Path("run/config.json").read_text() == (whole.run_dir / "config.json").read_text()
    times = [json.loads(x)["wall_time"] for x in Path("run/metrics.jsonl").read_text().splitlines()]
    assert times == sorted(times)
    returns = {line["step"]: line["eval_return"] for line in lines("run")}
    assert logged("run", "eval_return") == pytest.approx(returns)


@pytest.mark.slow
def test_a_saved_config_gives_the_same_run(whole):
    maqac.train(Matching(), config=whole.run_dir / "config.json", out="again", progress=False)
    assert lines("again") == lines(whole.run_dir)


@pytest.fixture
def run(whole):
    return Path(shutil.copytree(whole.run_dir, "run"))


def test_resuming_a_complete_run_changes_nothing(whole, run):
    before = files(run)
    result = resume(history=2, seed=0, steps=2000)
    assert (result.steps, result.eval_return) == (2000, whole.eval_return)
    chex.assert_trees_all_equal(result.policy, whole.policy)
    assert files(run) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": 0.1}, "with gamma 0.1: the run has 0.9"),
        ({"num_envs": 4}, "with num_envs 4: the run has 8"),
        ({"seed": 1}, "with seed 1"),
        ({"seeds": 2}, "with seeds 2"),
        ({"sweep": {"gamma": [0.1]}}, "with sweep"),
        ({"algorithm": "matd3"}, 'with algorithm "matd3": the run has "trivial"'),
        ({"eval_every": 100}, "with eval_every 100"),
        ({"data": "elsewhere"}, "with data"),
        ({"steps": 1000}, "has made 2,000 steps"),
        ({"minutes": 1e-4}, "minutes is the total"),
    ],
)
def test_any_other_change_is_refused_by_name(run, change, message, compilations):
    before = files(run)
    with pytest.raises(ValueError, match=message):
        resume(**change)
    assert (files(run), compilations) == (before, [])


def test_a_run_that_lost_its_checkpoints_does_not_start_over_its_results(run):
    shutil.rmtree(run / "checkpoints")
    before = files(run)
    with pytest.raises(ValueError, match="results up to step 2,000, but no checkpoint"):
        resume()
    assert files(run) == before


def test_swept_settings_in_another_order_keep_their_cells():
    stored = json.loads((DATA / "run_v2" / "sweep" / "config.json").read_text())
    stored["sweep"] = {"tau": [0.1, 0.2], "gamma": [0.5, 0.9]}
    Path("config.json").write_text(json.dumps(stored))
    given = {"sweep": dict(reversed(stored["sweep"].items())), "overrides": {}}
    assert resuming.resumed(Path(), None, given).cells[2].values == {"tau": 0.2, "gamma": 0.5}
    assert config.Config.read(Path()).cells[2].values == {"tau": 0.2, "gamma": 0.5}


def test_a_run_killed_before_its_first_checkpoint_takes_its_initial_policy_again():
    run = Path(shutil.copytree(DATA / "run_v4" / "run", "run"))
    path, policy = run / "config.json", maqac.load(run)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"init": FROM_PYTHON}))
    given = {"overrides": {"initial_policy": policy}}
    assert resuming.resumed(run, None, given).trainer.initial_policy is policy


def test_a_second_process_on_the_folder_is_refused(run):
    with filelock.FileLock(run / ".lock"), pytest.raises(ValueError, match="in use by another"):
        resume(steps=3000)


def test_a_damaged_checkpoint_is_left_alone_and_the_one_before_is_named(run):
    torn = Path(shutil.copytree(run / "checkpoints/2000", run / "checkpoints/2500"))
    for path in torn.iterdir():
        path.write_bytes(path.read_bytes()[:50])
    before = files(run)
    with pytest.raises(ValueError, match=r"2500 is damaged.*fall back on run/checkpoints/2000"):
        resume(steps=3000)
    assert files(run) == before


def edited(change):
    stored = json.loads((DATA / "run_v1" / "config.json").read_text())
    change(stored)
    Path("edited.json").write_text(json.dumps(stored))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(sead=1), "'sead'; did you mean 'seed'"),
        (lambda c: c["trainer"].update(numenvs=1), "'numenvs'; did you mean 'num_envs'"),
        (lambda c: c["algorithm"]["settings"].update(gama=1), "'gama'; did you mean 'gamma'"),
        (lambda c: c["env"]["options"].update(obsk=1), "unknown option 'obsk'"),
        (lambda c: c["env"].update(name=1), "unknown key in edited.json: 'name'"),
        (lambda c: c["env"].update(id=None), "an env of your own"),
        (lambda c: c.update(steps="many"), "steps: expected 'int"),
        (lambda c: c.pop("trainer"), "it lacks 'trainer'"),
        (lambda c: c.update(format_version=99), "upgrade maqac"),
    ],
)
def test_a_mistake_in_a_config_is_named(change, message, capsys):
    edited(change)
    assert main(["train", "--config", "edited.json"]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--resume", "resume needs out"),
        ("--resume --out typo --steps 100", "cannot resume: typo does not exist"),
        ("--resume --out old", "format version 1, whose checkpoints hold no replay"),
        ("--resume --out run", "an env of your own"),
        ("--config nowhere.json", "nowhere.json does not exist"),
        ("--checkpoint-every 0", "checkpoint_every must be"),
    ],
)
def test_a_mistake_in_the_command_is_named(run, flags, message, capsys):
    shutil.copytree(DATA / "run_v1", "old")
    before = files(".")
    assert main(["train", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert files(".") == before


def test_a_replay_with_a_copy_for_each_agent_goes_on_with_one_and_learns_the_same(monkeypatch):
    options = SMALL | {"eval_episodes": 2, "progress": False, "seeds": 2, "actor_width": 16}
    env = maqac.envs.make("mamujoco-reacher-2x1", agent_obsk="full")
    with monkeypatch.context() as patch:  # as up to format 5
        patch.setattr("maqac.training.state.without_copies", lambda _, obs: obs)
        maqac.train(env, out="copies", steps=160, **options)
        shutil.copytree("copies", "once")
        maqac.train(out="copies", resume=True, steps=240, progress=False)
    maqac.train(out="once", resume=True, steps=240, progress=False)
    copies, once = arrays("copies"), arrays("once")
    states = "replay.rows.timestep.obs.agent_state"
    assert (copies[states].shape[3], once[states].shape[3]) == (2, 1)
    once[states] = once[states].repeat(2, axis=3)
    chex.assert_trees_all_close(once, copies, atol=1e-4)

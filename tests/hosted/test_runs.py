import json
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from PIL import Image

import maqac
from maqac import envs, rollout
from maqac.cli import main
from maqac.learners import ALGORITHMS
from maqac.runs.storage import checkpoints
from tests.hosted.outside import Relay, aim
from tests.trivial import Trivial

SMALL = {"num_envs": 4, "batch_size": 8, "updates_per_step": 1, "warmup_steps": 16}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
QUICK = {**SMALL, "progress": False, "eval_episodes": 2}


class Diverging(Trivial):
    def update(self, key, state, batch):
        action = jnp.log(self.gamma - 0.7)
        return {"action": action}, {"loss": action}


def saved_step(folder):
    return int(checkpoints.latest(Path(folder)).name)


def test_a_run_learns_what_the_pure_trainer_does(trivial):
    result = maqac.train(aim(), trivial, steps=96, seed=3, **QUICK)
    trainer = maqac.make_trainer(aim(), trivial, **SMALL)
    state, metrics = trainer.run(trainer.init(jax.random.key(3)), 20)
    np.testing.assert_allclose(result.policy.learner["action"], state.learner["action"], rtol=1e-5)
    assert result.history[-1]["episodes"] == metrics["episodes"] > 0
    assert result.history[-1]["episode_length"] == 5


def test_a_diverged_cell_leaves_the_env_to_the_others():
    result = maqac.train(aim(), Diverging, steps=64, sweep={"gamma": [0.5, 0.9]}, **QUICK)
    failed = [line["cell"] for line in result.history if "failed" in line]
    assert (failed, result.steps) == ([0], 64)


@pytest.mark.parametrize(("limit", "gamma"), [(None, 0.99), (25, 0.96), (50, 0.98), (1000, 0.99)])
def test_the_discount_follows_the_time_limit(limit, gamma):
    env = envs.from_pettingzoo(Relay, time_limit=limit)
    assert maqac.make_trainer(env).algorithm.gamma == pytest.approx(gamma)


def test_each_seed_of_a_sweep_is_its_own_run(trivial):
    sweep = maqac.train(aim(), trivial, steps=96, seed=2, seeds=2, **QUICK)
    alone = maqac.train(aim(), trivial, steps=96, seed=3, **QUICK)
    returns = [line["eval_return"] for line in sweep.history[-2:]]
    assert returns[0] != returns[1] == pytest.approx(alone.eval_return, rel=1e-4)
    weights = maqac.load(sweep.run_dir, cell=1).learner["action"]
    np.testing.assert_allclose(weights, alone.policy.learner["action"], rtol=1e-4)


@pytest.mark.parametrize(
    ("fails_after", "steps"), [(0, range(1, 5)), (1, range(5, 16)), (4, [12]), (14, range(17, 96))]
)
def test_an_env_that_raises_leaves_a_checkpoint_to_resume(trivial, fails_after, steps):
    """In the warm-up, in the first evaluation and in training."""
    env = aim(fails_after=fails_after)
    with pytest.raises(envs.HostEnvError, match="ZeroDivisionError: the gearbox broke") as caught:
        maqac.train(env, trivial, steps=96, out="run", **QUICK)
    assert "outside.py" in caught.value.__notes__[0]
    assert saved_step("run") in steps
    Path("mended").touch()
    result = maqac.train(env, out="run", resume=True, progress=False)
    assert [line["step"] for line in result.history] == [16, 96]
    assert result.history[-1]["episode_length"] == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dies", "said"),
    [("false", "in step\n    raise ZeroDivisionError"), ("true", "died of SIGKILL")],
)
def test_a_failing_worker_ends_the_command_and_leaves_no_process(trivial, capsys, dies, said):
    before = psutil.Process().children()
    options = [f"--env-option={x}" for x in ("fails_after=14", f"dies={dies}", "workers=1")]
    env = "--env=tests.hosted.outside:aim"
    assert main(["train", env, f"--algo={trivial}", "--out=run", *options, *FLAGS]) == 1
    assert said in capsys.readouterr().err
    assert saved_step("run") > 16
    assert psutil.Process().children() == before


def test_a_run_by_name_is_scored_filmed_reported_and_extended(trivial, capsys):
    flags = ["--env=gymnasium:Pendulum-v1", "--env-option=time_limit=6", "--env-option=g=5"]
    assert main(["train", *flags, f"--algo={trivial}", "--steps=64", "--out=run", *FLAGS]) == 0
    assert "stepped on the host" in capsys.readouterr().out
    assert main(["eval", "run", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["env"], scores["length_mean"]) == ("gymnasium:Pendulum-v1", 6)
    assert main(["render", "run", "--seconds=1", "--size=64"]) == 0
    with Image.open("run/policy.gif") as film:
        assert film.size == (64, 64)
        assert film.n_frames > 3
    assert main(["train", "--resume", "--out=run", "--steps=128"]) == 0
    assert saved_step("run") == 128
    assert main(["train", "--resume", "--out=run", "--steps=200", "--env-option=g=6"]) == 2
    heavier = envs.from_gymnasium(lambda: gymnasium.make("Pendulum-v1", g=20), time_limit=6)
    with pytest.raises(ValueError, match="made by a function"):
        maqac.train(heavier, out="run", resume=True, steps=200)
    assert main(["report", "run", "--out=report"]) == 0

    env = gymnasium.make("Pendulum-v1")
    action = maqac.load("run")(jax.random.key(0), env.reset(seed=0)[0])
    assert env.action_space.contains(action)


def test_a_module_that_a_run_names_is_not_imported_until_the_user_names_it(trivial, capsys):
    name = "pettingzoo:mpe2.simple_v3"
    maqac.train(envs.make(name, continuous_actions=True), trivial, steps=32, out="run", **QUICK)
    assert main(["eval", "run"]) == 2
    assert f"pass --env {name} again" in capsys.readouterr().err
    assert main(["eval", "run", f"--env={name}", "--episodes=2"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ALGORITHMS if name not in ("bc", "gail")),
        ("masac", {"memory": "gru", "history": 2}),
        ("mappo", {"memory": "gru"}),
    ],
)
def test_every_learner_trains_on_an_env_that_checks_its_actions(name, settings):
    env = aim() if name in ("matd3", "maddpg") else envs.from_pettingzoo(Relay, workers=0)
    sizes = {"num_envs": 4, "rollout_steps": 8} if "ppo" in name else SMALL
    result = maqac.train(env, name, steps=96, progress=False, **sizes, **settings)
    losses = [x for key, x in result.history[-1].items() if "loss" in key]
    assert losses
    assert np.isfinite([*losses, result.eval_return]).all()


@pytest.mark.slow
def test_masac_learns_to_aim_and_a_clone_learns_from_it(optimized):
    result = maqac.train(aim(), steps=4000, gamma=0.5, progress=False)
    assert result.history[0]["eval_return"] < -1.2 < -0.4 < result.eval_return
    rows = rollout.collect(jax.random.key(0), aim(), result.policy, steps=60, num_envs=8)
    assert maqac.train(aim(), "bc", data=rows, steps=500, progress=False).eval_return > -0.6
    sizes = {"num_envs": 4, "warmup_steps": 32, "progress": False}
    imitated = maqac.train(aim(), "gail", data=rows, steps=96, **sizes)
    assert 0 < imitated.history[-1]["discriminator_loss"] < 1

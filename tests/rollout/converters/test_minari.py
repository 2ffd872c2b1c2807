"""Minari datasets, which these tests record themselves."""

import json
import sys
from pathlib import Path

import gymnasium
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import maqac
from maqac import envs, rollout
from maqac.cli import main
from maqac.runs.plan import make_plan
from maqac_rollout.converters.minari_envs import is_minari
from tests.rollout.converters.playing import assert_same_rows, played, read

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")  # for want of an author
FOLDER = Path("store/made-v0")


@pytest.fixture(autouse=True)
def own_store(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))


class Mixed(gymnasium.Env):
    observation_space = spaces.Dict(
        action_mask=spaces.MultiBinary(5),
        picture=spaces.Box(0, 255, (8, 9, 3), np.uint8),
        rest=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2,), np.float64)]),
    )
    action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.step(None)[0], {}

    def step(self, action):
        seen = self.observation_space.sample()
        seen["action_mask"][[0, 3]] = 1
        return seen, seen["rest"][1][0], False, False, {}


class Pair(gymnasium.Env):
    observation_space = spaces.Tuple([spaces.Box(0, 9, (1,)), spaces.Box(0, 9, (2,))])
    action_space = spaces.Tuple([spaces.Box(0, np.inf, (2,)), spaces.Box(-3, 5, (1,))])

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(None)[0], {}

    def step(self, action):
        self.time += 1
        seen = np.float32([self.time]), np.float32([1, self.time])
        return seen, float(self.time), self.time == 3, False, {}


@pytest.mark.parametrize(
    "kind", ["Pendulum-v1", "CartPole-v1", "Blackjack-v1", "Taxi-v4", Mixed, Pair]
)
def test_a_dataset_gives_the_rows_that_its_env_gave(kind):
    def factory():
        inner = gymnasium.make(kind) if isinstance(kind, str) else kind()
        made.append(minari.DataCollector(inner, record_infos=True))
        return made[-1]

    made = []
    env = envs.from_gymnasium(factory, workers=0)
    rows = played(env, 3, longest=25)
    dataset = made[-1].create_dataset("made-v0")
    assert_same_rows(rollout.from_minari(FOLDER), rows)
    assert_same_rows(read(FOLDER / "data", env), rows)
    later = rollout.from_minari(dataset.filter_episodes(lambda episode: episode.id > 0))
    assert later.timestep.last.sum() == 2
    env.close()


def record(env, policy, episodes):
    with minari.DataCollector(env) as env:
        for seed in range(episodes):
            seen, is_over = env.reset(seed=seed)[0], False
            while not is_over:
                seen, _, terminated, truncated, _ = env.step(np.float32(policy(seen)))
                is_over = terminated or truncated
        return env.create_dataset("made-v0")


def test_a_gymnasium_robots_dataset_fits_the_built_in_task():
    dataset = record(
        gymnasium.make("HalfCheetah-v5", max_episode_steps=2), lambda seen: np.tanh(5 * seen[:6]), 1
    )
    env = envs.make("mujoco-halfcheetah", engine="c")
    rows, first = read(FOLDER, env), dataset[0].observations[0]
    state, _ = env.reset_to(np.r_[0, first[:8]], first[8:])
    _, timestep = env.step(jax.random.key(0), state, rows.action[0, 0])
    np.testing.assert_allclose(
        timestep.obs.agent_state, rows.timestep.obs.agent_state[0, 1], atol=1e-4
    )
    with pytest.raises(ValueError, match="the env repeats each action"):
        read(FOLDER, envs.make("mujoco-walker", engine="c"))


def write(**changes):
    steps = {"actions": np.zeros((2, 1)), "rewards": [0, 0], "terminations": [False, False]}
    steps |= {"observations": np.zeros((3, 3)), "truncations": [False, True]}
    buffers = [EpisodeBuffer(**steps), EpisodeBuffer(**steps | changes)]
    minari.create_dataset_from_buffers("made-v0", buffers, env="Pendulum-v1")


def edit_metadata(change):
    file = FOLDER / "data" / "metadata.json"
    change(metadata := json.loads(file.read_text()))
    file.write_text(json.dumps(metadata))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [0, np.nan]}, r"rewards\[1\] is nan"),
        ({"actions": np.full((2, 1), 2.5)}, r"actions\[0, 0\] is 2.5 .* within \[-2, 2\]"),
        ({"terminations": [True, False]}, "step 0 is marked as its end, and more steps follow"),
    ],
)
def test_a_wrong_value_is_named_with_its_episode(changes, message):
    write(**changes)
    with pytest.raises(ValueError, match=f"in episode 1 of the Minari dataset made-v0, {message}"):
        rollout.from_minari(FOLDER)
    if "actions" in changes:
        assert rollout.from_minari(FOLDER, clip_actions=True).action.max() == 1


def test_an_env_whose_actions_mean_something_else_is_refused():
    write()
    env = envs.from_gymnasium(
        lambda: gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)
    )
    with pytest.raises(ValueError, match="and the env has other spaces"):
        rollout.from_minari(FOLDER, env)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: (FOLDER / "data/main_data.hdf5").write_bytes(b"half"), "cannot read the Minari"),
        (lambda: (FOLDER / "data/main_data.hdf5").unlink(), "cannot read store"),
        (lambda: (FOLDER / "data/metadata.json").write_text("{"), "cannot read .*metadata.json"),
        (lambda: (FOLDER / "data/metadata.json").write_text("[]"), "does not describe a Minari"),
        (lambda: (FOLDER / "data/metadata.json").unlink(), "is not the folder of a Minari dataset"),
        (lambda: edit_metadata(lambda x: x.update(minari_version="9.0")), "does not support"),
        (lambda: edit_metadata(lambda x: x.update(total_episodes=0)), "has no episodes"),
        (lambda: edit_metadata(lambda x: x.pop("action_space")), "imports nothing that a file"),
    ],
)
def test_a_damaged_dataset_is_refused(damage, message):
    write()
    damage()
    with pytest.raises(ValueError, match=message):
        rollout.from_minari(FOLDER)


def test_the_extra_is_named_if_minari_is_missing(monkeypatch):
    write()
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ValueError, match=r"maqac\[minari\]"):
        rollout.from_minari(FOLDER)


def test_a_maqac_dataset_may_hold_a_users_own_metadata():
    write()
    env, rows = (
        envs.from_gymnasium(lambda: gymnasium.make("Pendulum-v1")),
        rollout.from_minari(FOLDER),
    )
    rollout.save_dataset("ours", env, rows)
    Path("ours/metadata.json").write_text("{}")
    assert is_minari(FOLDER)
    assert not is_minari(Path("ours"))
    trainer = make_plan("gymnasium:Pendulum-v1", "bc", data="ours", overrides={}).trainer
    assert_same_rows(trainer.data.unpacked(trainer.data.rows), rows)


def test_a_run_takes_the_datasets_env_and_its_replay_starts_with_the_data():
    record(gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=5), lambda seen: [1], 2)
    for name in (None, "gymnasium:Pendulum-v1"):
        trainer = make_plan(name, "masac", data=FOLDER, overrides={}).trainer
        assert trainer.env.id == "gymnasium:Pendulum-v1"
        assert trainer.env.options == {"g": 3.0, "max_episode_steps": 5}
        assert trainer.data.rows.action.ravel().tolist() == ([0.5] * 5 + [0]) * 2


def test_the_env_of_a_dataset_with_wrappers_must_be_given():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    record(gymnasium.wrappers.ClipReward(env, -1, 0), lambda seen: [1], 1)
    with pytest.raises(ValueError, match="does not say how to make its env"):
        maqac.train(algorithm="bc", data=FOLDER)


@pytest.mark.slow
def test_the_command_clones_a_dataset_and_goes_on_from_it():
    dataset = record(gymnasium.make("Pendulum-v1"), lambda seen: [1.5 * seen[1]], 4)
    small = f"--env gymnasium:Pendulum-v1 --data {FOLDER} --eval-episodes 2"
    main(f"train {small} --algo bc --actor-width 32 --actor-lr 3e-3 --steps 600 --out bc".split())
    main(["train", "--out", "bc", "--resume", "--steps", "1200"])
    obs = rollout.from_minari(FOLDER).timestep.obs
    policy = maqac.load("bc")
    actions = jax.vmap(lambda x: policy(jax.random.key(0), x))(
        jax.tree.map(lambda x: x[0, :200], obs)
    )
    assert np.abs(2 * actions[:, 0] - dataset[0].actions).mean() < 0.1
    main(f"train {small} --algo masac --init bc --steps 400 --num-envs 4 --out more".split())
    assert json.loads(Path("more/config.json").read_text())["data"] == str(FOLDER.resolve())

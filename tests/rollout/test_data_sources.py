"""Data means the same, or is refused, by whichever way it enters."""

import io
import json
import zipfile
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import maqac
from maqac import envs, rollout
from maqac.cli import main
from maqac_envs import archives
from maqac_rollout.data_sources import read_data
from maqac_rollout.datasets import write_entry
from tests.probes import Probe
from tests.rollout.converters.playing import read
from tests.rollout.converters.test_arrays import PENDULUM, Fussy, five_steps
from tests.trivial import Trivial

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")  # for want of an author
FOLDER = Path("made-v0")


@pytest.fixture(autouse=True)
def own_store(monkeypatch, in_empty_folder):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))


class Dial(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, low=-np.inf, high=np.inf):
        self.action_space = spaces.Box(low, high, (1,))


def store(env, action=0.0, **options):
    steps = {"observations": np.zeros((3, 3), "f4"), "actions": np.full((2, 1), action, "f4")}
    steps |= {"rewards": [0, 0], "terminations": [False, False], "truncations": [False, True]}
    minari.create_dataset_from_buffers(FOLDER.name, [EpisodeBuffer(**steps)], env, **options)


def trained_env(name, **options):
    result = maqac.train(name, "bc", data=FOLDER, steps=1, eval_episodes=1, **options)
    return json.loads(Path(result.run_dir, "config.json").read_text())["env"]["options"]


@pytest.mark.parametrize(("box", "far"), [((-np.inf, np.inf), 20), ((0, np.inf), 5000)])
def test_an_action_without_bounds_keeps_its_value_or_is_refused_by_every_way(box, far):
    env = envs.from_gymnasium(lambda: Dial(*box), workers=0)
    near = rollout.from_arrays(env, **five_steps(actions=[1.5] * 5)).action[0, 0, 0, 0]
    assert (np.arctanh(near) if box[0] else np.exp(np.arctanh(near))) == pytest.approx(1.5)
    np.savez("demos.npz", **five_steps(actions=[far] * 5))
    store(Dial(*box), far)
    for enter in (
        lambda: rollout.from_arrays(env, **five_steps(actions=[far] * 5)),
        lambda: rollout.from_arrays(env, **five_steps(action_bounds=(-far, far))),
        lambda: rollout.from_minari(FOLDER),
        lambda: read("demos.npz", env, clip_actions=True),
        lambda: read(FOLDER, env),
    ):
        with pytest.raises(ValueError, match="give the env bounds"):
            enter()


def test_the_bounds_that_a_dataset_lacks_are_the_envs():
    store(Dial(), 20)
    bounded = envs.from_gymnasium(Dial, workers=0, action_bounds=(-50, 50))
    assert read(FOLDER, bounded).action[0, 0, 0, 0] == pytest.approx(0.4)


def test_a_masked_action_is_refused_by_every_way():
    env = Fussy()
    rows = rollout.collect(jax.random.key(0), env, lambda key, obs: jnp.full(2, 5), steps=3)
    write_entry(Path("stored"), "earlier", rows, env)
    assert rollout.load_dataset("stored").action[0, 0].tolist() == [5, 5]
    for enter in (
        lambda: rollout.save_dataset("data", env, rows),
        lambda: maqac.train(env, "bc", data=rows),
        lambda: maqac.train(env, "bc", data="stored"),
        lambda: maqac.Trainer(env, Trivial(), data=rows).init(jax.random.key(0)),
    ):
        with pytest.raises(ValueError, match=r"action\[0, 0, 0\] is 5 .* one that its mask allows"):
            enter()


def test_clipping_reaches_every_kind_of_data():
    np.savez("demos.npz", **five_steps(actions=[3] * 5))
    store("Pendulum-v1", 3)
    rows = rollout.from_arrays(PENDULUM, **five_steps())
    rows = rows.replace(action=rows.action + 9)
    write_entry(Path("stored"), "earlier", rows, PENDULUM)
    for data in ("demos.npz", FOLDER, "stored", rows):
        with pytest.raises(ValueError, match="--clip-actions"):
            read(data, PENDULUM)
        assert read(data, PENDULUM, clip_actions=True).action[0, 0, 0, 0] == 1


@pytest.mark.slow
def test_the_command_follows_the_advice_to_clip(capsys):
    store("Pendulum-v1", 3)
    words = f"train --algo bc --data {FOLDER} --eval-episodes 1 --out run --steps 1".split()
    assert main(words) == 2 and "--clip-actions" in capsys.readouterr().err
    assert main([*words, "--clip-actions"]) == 0
    assert main(["train", "--out", "run", "--resume", "--steps", "2"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [None, "gymnasium:Pendulum", "gymnasium:gymnasium.envs.classic_control:Pendulum-v1"]
)
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_a_run_is_evaluated_where_minari_says_however_the_env_is_named(name):
    easier = gymnasium.make("Pendulum-v1", g=2.0, max_episode_steps=7)
    store(gymnasium.make("Pendulum-v1", g=3.0), eval_env=easier)
    assert trained_env(name) == {"g": 2.0, "max_episode_steps": 7}


def test_an_env_object_that_lacks_the_datasets_options_or_wrappers_is_refused():
    def make(g=None, wrapped=True):
        env = gymnasium.make("Pendulum-v1", **({"g": g} if g else {}))
        return gymnasium.wrappers.ClipReward(env, -1, 0) if wrapped else env

    store(make(3.0))
    for env, lacking in [
        (envs.make("gymnasium:Pendulum-v1"), "g=3.0 and the wrapper ClipReward,"),
        (envs.from_gymnasium(make), "g=3.0,"),
        (envs.from_gymnasium(lambda: make(3.0, wrapped=False)), "the wrapper ClipReward,"),
    ]:
        with pytest.raises(ValueError, match=f"with {lacking} which the env lacks"):
            read(FOLDER, env)
    for g in (3.0, 5.0):  # another value is the user's own choice
        assert read(FOLDER, envs.from_gymnasium(lambda g=g: make(g))).action.shape[1] == 3


def test_an_agent_that_is_truncated_alone_stays_so_in_a_dataset():
    env = Probe()
    rows = rollout.collect(
        jax.random.key(0), env, lambda key, obs: 0 * obs.action_mask / 1, steps=3
    )
    cut = np.zeros_like(rows.timestep.terminated)
    cut[0, 1, 0] = True
    write_entry(Path("data"), "a", rows, env)
    write_entry(Path("data"), "b", rows.replace(timestep=rows.timestep.replace(cut=cut)), env)
    assert np.argwhere(rollout.load_dataset("data").timestep.cut).tolist() == [[0, 4, 0]]


@pytest.mark.parametrize("name", ["actions", "meta"])
@pytest.mark.parametrize("shape", [(10**13,), (10**30, 10**30)])
def test_a_header_that_promises_more_than_the_file_holds_is_refused(name, shape):
    header = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile("data.npz", "w") as archive:
        archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(ValueError, match=f"{name} is too short for its shape"):
        read("data.npz", PENDULUM)


def test_a_file_that_unpacks_to_more_than_the_free_memory_is_refused(monkeypatch):
    np.savez_compressed("bomb.npz", actions=np.zeros(10**6))
    monkeypatch.setattr(archives, "free_memory", lambda: 10**6)
    with pytest.raises(ValueError, match=r"bomb\.npz has .* GB unpacked"):
        read("bomb.npz", PENDULUM)


@pytest.mark.parametrize("depth", [200, 100_000])
def test_deep_json_is_refused(depth):
    text = "[" * depth + "]" * depth
    np.savez("entry.npz", meta=text)
    store("Pendulum-v1")
    (FOLDER / "data/metadata.json").write_text(text)
    for data in ("entry.npz", FOLDER):
        with pytest.raises(ValueError, match="nested deeper than the limit of 100"):
            list(read_data(data, PENDULUM))

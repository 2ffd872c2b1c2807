"""From expert data to a cloned driver, on the command line."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from maqac import envs, rollout
from maqac.cli import main
from maqac_envs.traffic.drawing import CONTROLLED


def command(capsys, text):
    capsys.readouterr()
    assert main(text.split()) == 0
    return capsys.readouterr().out


@pytest.fixture
def short_data():
    recording = envs.synthetic_recording(1, seconds=8)
    rollout.generate_expert_data(recording, out="data", max_acceleration=3.0, max_steps=30)


@pytest.mark.slow
def test_the_clone_beats_constant_speed_on_held_out_recordings(capsys, optimized):
    command(capsys, "expert --count 4 --out train")
    command(capsys, "expert --track 100 --count 2 --out held")
    flags = "--steps 3000 --eval-every 3000 --eval-episodes 1"
    command(capsys, f"train --algo bc --env traffic --data train --out run {flags}")
    shutil.rmtree("train")
    clone = json.loads(command(capsys, "eval run --data held --episodes 12 --json"))
    constant = clone["baselines"]["constant_speed"]
    assert clone["success"] > constant["success"] + 0.1
    assert clone["rmse_10s_m"] < 0.7 * constant["rmse_10s_m"]
    assert clone["acceleration_jsd"] < clone["baselines"]["idm"]["acceleration_jsd"]
    assert main(["eval", "run"]) == 2
    assert "name others with --data" in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_takes_its_env_from_the_data_and_is_filmed_and_built_on(capsys, short_data):
    command(capsys, "train --algo bc --data data --out clone --steps 8 --eval-episodes 1")
    command(capsys, "train --init clone --data data --out more --steps 64 --eval-episodes 1")
    for run in ("clone", "more"):
        env = json.loads(Path(run, "config.json").read_text())["env"]
        assert (env["id"], env["options"]["max_acceleration"]) == ("traffic", 3.0)
        assert env["options"]["recordings"] == [str(Path("data").resolve())]
    command(capsys, "render more --seconds 2 --size 200")
    with Image.open("more/policy.gif") as gif:
        first = np.asarray(gif.convert("RGB"), int)
        gif.seek(gif.n_frames - 1)
        assert (np.asarray(gif.convert("RGB")) != first).any()
    assert np.abs(first - CONTROLLED).sum(axis=-1).min() < 60


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-option max_acceleration=4", "made with max_acceleration=3.0, and the env has 4"),
        ("--env-option control=one", "use the env and the options that the data was recorded with"),
        ("--env mujoco-reacher", "use the env and the options that the data was recorded with"),
    ],
)
def test_data_from_another_env_is_refused(short_data, flags, message, capsys):
    assert main(["train", "--algo", "bc", "--data", "data", *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()

"""Any legal path will do, whatever it means to a glob, a URL parser or a shell."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

import maqac
from maqac import rollout
from maqac.cli import main
from maqac.runs.storage import checkpoints
from maqac_envs.files import new_file, remove_unfinished, write_atomically
from tests.probes import Matching, zero_policy
from tests.runs.comparing import arrays, files, lines
from tests.runs.test_resume import OPTIONS, logged

NOT_UTF8 = os.fsdecode(b"caf\xe9")
NAMES = ["lr[1e-3]", "a\\b", "a\\", "**", "what?", "gs:", "a.__lock", NOT_UTF8, "日本 %20#\n'$x"]
TREE = {"x": np.arange(3, dtype=np.int32)}


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_checkpoint_is_whole_and_in_its_folder(name):
    checkpoints.save(Path(name), 1, TREE, "notes")
    assert checkpoints.read_notes(checkpoints.latest(Path(name))) == "notes"
    assert list(Path().iterdir()) == [Path(name)]
    assert arrays(name)["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_checkpoint_of_orbax_opens_wherever_it_is(name):
    shutil.copytree(Path(__file__).parent.parent / "data/run_v3/run", name)
    assert checkpoints.read_notes(checkpoints.latest(Path(name)))["steps"] == 200


@pytest.mark.parametrize("name", ["lr[1e-3]", "a\\b"])
def test_a_checkpoint_that_orbax_left_without_its_index_opens_and_stays_as_it_is(name):
    path = Path(name, "checkpoints", "1")
    with ocp.PyTreeCheckpointer() as plain:
        plain.save(path.resolve(), TREE)
    before = files(".")
    assert checkpoints.restore(path, TREE)["x"].tolist() == [0, 1, 2]
    assert files(".") == before


def test_a_released_run_without_its_index_resumes():
    run = Path(shutil.copytree(Path(__file__).parent.parent / "data/run_v3/run", "[run]"))
    (checkpoints.latest(run) / "manifest.ocdbt").unlink()
    shutil.rmtree(checkpoints.latest(run) / "d")
    assert maqac.train(out=run, resume=True, steps=220, progress=False).steps == 220


@pytest.mark.parametrize("name", ["gs:[1]\\*", f"~no such user {NOT_UTF8}"], ids=ascii)
def test_a_run_and_its_dataset_are_written_and_read(name, trivial, monkeypatch):
    rows = rollout.collect(jax.random.key(0), Matching(), zero_policy, steps=10, num_envs=2)
    rollout.save_dataset(f"{name}/data", Matching(), rows)
    assert rollout.load_dataset(f"{name}/data").timestep.reward.sum() == pytest.approx(
        rows.timestep.reward.sum()
    )
    maqac.train(Matching(), out=f"{name}/run", steps=104, **OPTIONS)
    maqac.train(Matching(), out=f"{name}/run", steps=200, resume=True, progress=False)
    assert list(logged(f"{name}/run", "eval_return")) == [x["step"] for x in lines(f"{name}/run")]

    monkeypatch.setattr(sys, "stdout", screen := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["eval", f"{name}/run", "--env", "tests.probes:Matching", "--json"]) == 0
    screen.seek(0)
    assert json.load(screen)["step"] == 200
    assert main(["report", name, "--out", f"{name}/report"]) == 0
    assert list(Path().iterdir()) == [Path(name)]


def test_a_url_is_not_taken_for_a_local_folder(trivial):
    with pytest.raises(ValueError, match="s3://bucket/run is a URL"):
        maqac.train(Matching(), out="s3://bucket/run", steps=104, **OPTIONS)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["[a]*.gif", "é" * 125 + ".gif"], ids=["glob", "longest"])
def test_a_file_may_have_any_name(name):
    with new_file(path := Path(name)) as temporary:
        temporary.write_bytes(b"old")
    write_atomically(path, b"new")
    temporary.touch()  # as a killed process leaves it
    remove_unfinished(path)
    assert [(x.name, x.read_bytes()) for x in Path().iterdir()] == [(name, b"new")]

import json
import re
from pathlib import Path

import pytest

from maqac.reports.reading import read_runs
from maqac.runs.migrations import FORMAT_VERSION
from tests.reports.folders import DATA, line, write_config, write_run, write_sweep


def read(*roots):
    return read_runs([Path(root) for root in roots])


def refusal(*roots):
    with pytest.raises(ValueError) as caught:
        read(*roots)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_format_1_opens():
    (run,), warnings = read(DATA / "run_v1")
    assert (run.setup.env_id, run.seed, run.cell) == ("mamujoco-halfcheetah-2x3", 1, None)
    assert (len(run.records), run.last["eval_return"]) == (11, 5180.6611328125)
    assert run.settings["history"] == 1 and not warnings


def test_a_sweep_of_format_2_opens():
    runs, warnings = read(DATA / "run_v2" / "sweep")
    assert [run.cell for run in runs] == [0, 1, 2, 3] and not warnings
    assert len({(run.seed, run.settings["tau"]) for run in runs}) == 4


def test_interleaved_cells_come_apart():
    cells = [[1, 2], [3, "nan"], [5, 6], [7, 8]]
    write_sweep("sweep", cells, seeds=2, sweep={"tau": [0.01, 0.1]})
    runs, warnings = read("sweep")
    assert [(run.cell, run.seed, run.settings["tau"]) for run in runs] == [
        (0, 0, 0.01),
        (1, 1, 0.01),
        (2, 0, 0.1),
        (3, 1, 0.1),
    ]
    assert [[x["eval_return"] for x in run.records] for run in runs] == [
        [1, 2],
        [3],
        [5, 6],
        [7, 8],
    ]
    assert [run.failure["step"] for run in runs if run.failure] == [200] and not warnings


def test_a_run_counts_once_however_it_is_reached():
    write_run("all/deep/a")
    write_run("all/deep/a/inside", seed=1)
    write_run("elsewhere", seed=2)
    Path("all/link").symlink_to(Path("elsewhere").resolve())
    Path("all/deep/loop").symlink_to(Path("all").resolve())
    Path("all/config.json").write_text('{"of": "another tool"}')
    assert [run.seed for run in read("all")[0]] == [0, 1, 2]
    runs, warnings = read("all", "all/deep/a", Path("elsewhere").resolve(), "all/../all")
    assert [run.seed for run in runs] == [0, 1, 2] and not warnings


def test_runs_and_cells_without_an_evaluation_are_named():
    write_config("starting")
    assert "has an evaluation yet" in refusal(".")
    write_sweep("sweep", [[1], [], [2]], seeds=3)
    assert read(".")[1] == [
        "starting has no evaluation yet and is left out",
        "sweep has lines for only 2 of its 3 cells",
    ]


def test_each_root_must_hold_a_run():
    write_run("run")
    Path("empty").mkdir()
    assert "absent does not exist" in refusal("run", "absent")
    assert "no run folder in empty" in refusal("run", "empty")
    assert "is a file" in refusal("run/metrics.jsonl")
    Path("run/config.json").unlink()
    assert "cannot read run/config.json" in refusal("run")


def test_a_newer_format_is_refused():
    write_run("run", format_version=FORMAT_VERSION + 1)
    assert re.match(f"run/config.json has format version {FORMAT_VERSION + 1}.*up", refusal("run"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"smax-3m"', "smax", " at line 4: it is not JSON"),
        ('"smax-3m"', "[]", ": env.id: expected 'str | null'"),
        ('"trainer"', '"other"', ": it lacks 'trainer'"),
        ('"format_version": 2', '"format_version": "2"', ": format_version must be an integer"),
        ('"format_version": 2', '"format_version": 0', ": there is no format version 0"),
    ],
)
def test_a_damaged_config_is_named(old, new, message):
    write_run("run")
    path = Path("run/config.json")
    path.write_text(path.read_text().replace(old, new))
    assert refusal("run").startswith(f"run/config.json is damaged{message}")


@pytest.mark.parametrize(
    ("third", "message"),
    [
        (b'{"seed": 0, "st', "it is not JSON"),
        (b'{"seed": "\xff"}', "can't decode"),
        (b"[1]", "not a JSON object"),
        (b'{"seed": 0}', "it lacks 'step'"),
        ({"step": "300"}, "step must be an integer"),
        ({"eval_return": "1,5"}, "eval_return must be a number"),
        ({"wall_time": float("nan")}, "wall_time must be finite"),
        ({"cell": [0]}, "cell must be an integer"),
        ({"sweep": {"tau": 1}}, "sweep values"),
        ({"step": 200}, "step 200 of its run comes after step 200"),
    ],
)
def test_a_damaged_line_is_named_and_left_as_it_is(third, message):
    write_run("run")
    path = Path("run/metrics.jsonl")
    third = third if isinstance(third, bytes) else json.dumps(line(0, 3, 1.0) | third).encode()
    path.write_bytes(damaged := path.read_bytes() + third)
    assert re.match(f"run/metrics.jsonl is damaged at line 3: .*{message}", refusal("run"))
    assert path.read_bytes() == damaged


def test_a_failure_is_final_and_may_share_the_last_step():
    write_run("good", [1, {"step": 100, "eval_return": None, "failed": "nan"}])
    assert read("good")[0][0].failure["step"] == 100
    write_run("bad", [1, "nan", 2])
    assert "line 3" in refusal("bad")


def test_files_saved_by_an_editor_on_windows_read_the_same():
    write_run("run")
    before = read("run")
    for path in Path("run").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert read("run") == before

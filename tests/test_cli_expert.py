import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

from maqac import envs, rollout
from maqac.cli import main
from maqac_envs.traffic.reading.track_files import write_recording
from maqac_envs.traffic.simulation.scene_loading import load_scenes
from tests.envs.traffic.handmade import drive, recording

LOCATION = "DR_CHN_Roundabout_LN"
FOLDER = Path("data/recorded_trackfiles", LOCATION)
APART = recording(drive(1, 1, [5] * 10), drive(2, 3, [5] * 10, start=(0, 5)))


@pytest.fixture
def expert(capsys):
    """Runs the command, and returns its status and the lines of stdout and of stderr."""

    def run(*arguments):
        status = main(["expert", *map(str, arguments)])
        return status, *(text.splitlines() for text in capsys.readouterr())

    return run


def entries(folder="expert_data"):
    return sorted(path.stem for path in Path(folder).iterdir())


def test_synthetic_recordings_are_the_default(expert):
    status, lines, errors = expert()
    assert (status, errors) == (0, []) and "collisions: 0" in lines[0]
    assert lines[-1] == "Next: maqac train --algo bc --env traffic --data expert_data"
    assert expert("--track", 2, "--count", 2)[0] == 0
    assert entries() == ["synthetic_track000", "synthetic_track002", "synthetic_track003"]
    status, lines, (error,) = expert()
    assert (status, lines) == (2, []) and "synthetic_track000.npz already exists" in error


def test_tracks_are_found_under_a_root_and_a_bad_one_stops_no_other(expert):
    for track in (0, 2):
        write_recording(APART, FOLDER / f"vehicle_tracks_00{track}.csv")
    (FOLDER / "vehicle_tracks_001.csv").write_text("track_id,x\n1,2\n")
    status, lines, (error,) = expert("--root", "data", "--loc", 1, "--all-tracks", "--json")
    assert status == 2 and "vehicle_tracks_001.csv" in error
    summaries = [json.loads(line) for line in lines]
    assert [summary["name"] for summary in summaries] == entries()
    assert entries() == [f"{LOCATION}_track000", f"{LOCATION}_track002"]
    expected = {"rows": 18, "recorded_rows": 20, "vehicles": 2, "collisions": []}
    assert expected.items() <= summaries[0].items()
    assert summaries[0]["max_deviation_m"] < 1e-6 and summaries[0]["action_std"] < 1e-6
    assert expert("--root", "data", "--loc", LOCATION, "--track", 2, "--out", "one")[0] == 0
    (summary,) = rollout.generate_expert_data(root="data", loc=1, track=2, out="python")
    assert entries("one") == entries("python") == [summary["name"]] == [f"{LOCATION}_track002"]


def test_each_case_is_an_entry_repairs_are_reported_and_options_are_passed_on(expert):
    for case in (1, 2):
        write_recording(dataclasses.replace(APART, case=case), f"{case}.csv")
    first, second = (Path(f"{case}.csv").read_text().splitlines(True) for case in (1, 2))
    Path("cases.csv").write_text("".join([*first, first[1], *second[1:]]))
    options = ("--controller", "exact", "--mu", 0.01, "--env-option", "control=one")
    status, lines, _ = expert("cases.csv", *options)
    assert status == 0 and entries() == ["cases_case1", "cases_case2"]
    assert lines[1] == "  skipped or repaired: duplicate rows: 1"
    assert rollout.load_dataset("expert_data").action.shape == (1, 42, 1, 1)


def test_collisions_warn_unless_strict(expert):
    write_recording(recording(drive(1, 1, [5] * 10), drive(2, 3, [5] * 10)), "crash.csv")
    status, (line,), (error,) = expert("crash.csv", "--strict", "--json")
    assert status == 2 and error.startswith("maqac: error: crash has 1 collision")
    assert json.loads(line)["collisions"][0]["ids"] == [1, 2] and entries() == []
    status, _, (warning,) = expert("crash.csv")
    assert status == 0 and warning.startswith("maqac: warning: crash has 1 collision")


def write_town(start):
    """A car that drives east beside a kerb, which begins at 49.01 N on its zone's meridian."""
    write_recording(recording(drive(1, 1, [8] * 50, start=start)), "town.csv")
    Path("town.osm").write_text(
        '<osm><node id="1" lat="49.01" lon="9"/><node id="2" lat="49.01" lon="9.001"/>'
        '<way id="3"><nd ref="1"/><nd ref="2"/><tag k="type" v="curbstone"/></way></osm>'
    )


@pytest.mark.parametrize(
    ("flag", "origin", "start"), [("49,9", (49, 9), (0, 1111.7)), ("UTM", "utm", (5e5, 5428567.5))]
)
def test_a_map_in_true_degrees_is_placed_by_its_origin(expert, flag, origin, start):
    write_town(start)
    status, _, errors = expert("town.csv", f"--map-origin={flag}")
    assert (status, errors) == (0, [])
    for scene in load_scenes(["expert_data", *envs.read_recordings("town.csv", map_origin=origin)]):
        (kerb,) = scene.road_map.lines["curbstone"]
        np.testing.assert_allclose(kerb - start, [[0, 0], [73.1, 0]], atol=0.2)


@pytest.mark.parametrize(
    ("flags", "message"), [([], "lies 5,5"), (["--map-origin=9,49"], "with the origin (9.0, 49.0)")]
)
def test_a_map_far_from_its_tracks_is_refused_with_advice(expert, flags, message):
    write_town((0, 1111.7))
    status, _, (warning,) = expert("town.csv", *flags)
    assert status == 0 and "saved without its map" in warning
    assert message in warning and "--map-origin=LAT,LON" in warning
    assert load_scenes("expert_data")[0].road_map is None
    with pytest.raises(ValueError, match=r"town\.osm lies .* km from its tracks"):
        assert load_scenes("town.csv")[0].road_map


def test_a_far_map_that_is_stored_already_is_left_out_of_pictures(expert, monkeypatch):
    write_town((0, 1111.7))
    with monkeypatch.context() as earlier:
        earlier.setattr("maqac_envs.traffic.reading.lanelet._FARTHEST", np.inf)
        assert expert("town.csv")[2] == []
    with pytest.warns(UserWarning, match="map stored with town lies"):
        assert load_scenes("expert_data")[0].road_map is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.csv", "missing.csv"),
        ("a.csv --root data", "not both"),
        ("a.csv --count 2", "--count makes synthetic"),
        ("--loc 1", "need a root (--root)"),
        ("--all-tracks", "need a root (--root)"),
        ("--root data --all-tracks --track 1", "not both"),
        ("--root nowhere", "nowhere"),
        ("--count 0", "--count must be"),
        ("--count 1e9", "--count must be from"),
        ("--track -1", "track must be"),
        ("--controller smoth", "did you mean 'smooth'"),
        ("--map-origin 49", "a latitude and a longitude"),
        ("--map-origin 151,-33", "latitude from -80 to 84"),
        ("--map-origin 49,8", "has no map file to place"),
        ("--mu 0.01", "exact controller"),
        ("--controller exact --mu nan", "mu must be"),
        ("--env-option slot=3", "did you mean 'slots'"),
        ("--env-option control=some", "unknown control"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(expert, arguments, message):
    status, lines, (error,) = expert(*arguments.split())
    assert (status, lines) == (2, []) and message in error
    assert not list(Path().iterdir())

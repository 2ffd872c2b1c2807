from pathlib import Path

import numpy as np
import pytest

from maqac_envs.traffic.reading.locations import location_name, track_files
from maqac_envs.traffic.reading.track_files import read_recordings

FT, OF = "DR_USA_Roundabout_FT", "DR_DEU_Roundabout_OF"
ONE_ROW = "track_id,frame_id,x,y,vx,vy,psi_rad,length,width\n1,1,0,0,0,0,0,4,2\n"


def put(path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(ONE_ROW)
    return path


def test_locations_have_numbers():
    assert [location_name(number)[-2:] for number in range(5)] == ["FT", "LN", "OF", "EP", "SR"]
    assert location_name("2") == location_name(np.int64(2)) == location_name(OF) == OF


@pytest.mark.parametrize("loc", [5, -1, "5", "-1", "", 1.0, True, None])
def test_other_numbers_are_refused(loc):
    with pytest.raises(ValueError, match=f"2 = {OF}"):
        location_name(loc)


@pytest.mark.parametrize("layout", ["recorded_trackfiles", "datasets/trackfiles"])
def test_track_files_are_found_in_both_layouts(layout):
    first = put(f"root/{layout}/{FT}/vehicle_tracks_000.csv")
    files = [put(f"root/{layout}/{OF}/vehicle_tracks_{n:03d}.csv") for n in (2, 11, 999, 1000)]
    put(f"root/{layout}/{OF}/pedestrian_tracks_002.csv")
    put(f"root/{layout}/{OF}/._vehicle_tracks_002.csv")
    own = put(f"root/{layout}/my town/vehicle_tracks_000.csv")
    assert track_files("root") == [first]
    assert track_files("root", loc=2, track=11) == [files[1]]
    assert track_files("root", loc=OF, all_tracks=True) == files
    assert track_files("root", loc="my town") == [own]


@pytest.mark.parametrize(
    ("root", "options", "cause"),
    [
        ("elsewhere", {}, "neither recorded_trackfiles"),
        ("root", {"loc": 1}, f"no recordings of DR_CHN_Roundabout_LN; it has {OF}, {FT}"),
        ("root", {"loc": "DR_USA_Roundabout_F"}, f"did you mean '{FT}'"),
        ("root", {"track": 3}, "no vehicle_tracks_003.csv; its tracks are 1"),
        ("root", {"track": -1}, "track must be an integer"),
        ("root", {"loc": 2, "all_tracks": True}, "no vehicle_tracks_NNN.csv"),
    ],
)
def test_what_is_missing_is_named(root, options, cause):
    put(f"root/recorded_trackfiles/{FT}/vehicle_tracks_001.csv")
    put(f"root/recorded_trackfiles/{OF}/pedestrian_tracks_001.csv")
    with pytest.raises(ValueError, match=cause):
        track_files(root, **options)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (f"{FT}/vehicle_tracks_007.csv", (f"{FT}_track007", FT, 7)),
        (f"{FT}/Vehicle_Tracks_7.CSV", (f"{FT}_track007", FT, 7)),
        (f"train/{FT}_train.csv", (f"{FT}_train", FT, None)),
        ("a/monday.txt", ("monday", "monday", None)),
    ],
)
def test_a_recording_is_named_after_its_path(path, expected, monkeypatch):
    monkeypatch.chdir(put(path).parent)
    (recording,) = read_recordings(Path(path).name)
    assert (recording.name, recording.location, recording.track) == expected


@pytest.mark.parametrize(
    ("tracks", "folder"),
    [
        (f"recorded_trackfiles/{FT}/vehicle_tracks_000.csv", "maps"),
        (f"datasets/trackfiles/{FT}/vehicle_tracks_000.csv", "datasets/maps"),
        (f"datasets/trackfiles/{FT}/vehicle_tracks_000.csv", "maps"),
        (f"recorded_trackfiles/{FT}/vehicle_tracks_000.csv", "datasets/maps"),
        (f"{FT}/vehicle_tracks_000.csv", FT),
        (f"val/{FT}_val.csv", "maps"),
    ],
)
def test_the_map_of_the_location_is_found(tracks, folder):
    path = put(f"root/{tracks}")
    put(f"root/{folder}/{OF}.osm")
    assert read_recordings(path)[0].map_path is None
    own = put(f"root/{folder}/{FT}.osm")
    assert read_recordings(path)[0].map_path == own.absolute()

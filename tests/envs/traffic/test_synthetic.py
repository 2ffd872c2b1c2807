import dataclasses
import functools
from pathlib import Path

import numpy as np
import pytest
import shapely

from maqac_envs.traffic.reading.track_files import read_recordings, write_recording
from maqac_envs.traffic.synthetic.recordings import (
    road_map,
    synthetic_recording,
)
from maqac_envs.traffic.synthetic.roundabout import synthetic_map

made = functools.cache(synthetic_recording)


def boxes_by_frame(recording):
    """[frames, vehicles, 5], with NaN while a vehicle is absent."""
    boxes = np.full((recording.last_frame + 1, len(recording.tracks), 5), np.nan)
    for index, track in enumerate(recording.tracks):
        own = boxes[track.first_frame : track.last_frame + 1, index]
        own[:, :2], own[:, 2], own[:, 3:] = (
            track.position,
            track.heading,
            (track.length, track.width),
        )
    return boxes


def polygons(boxes):
    x, y, heading, length, width = boxes.T[..., None]
    along, across = length / 2 * [1, -1, -1, 1], width / 2 * [1, 1, -1, -1]
    corners = x + 1j * y + np.exp(1j * heading) * (along + 1j * across)
    return shapely.polygons(np.stack([corners.real, corners.imag], axis=-1))


def clearance(first, second):
    near = np.hypot(*(first - second)[..., :2].T).T < 7
    first, second = (polygons(boxes[near]) for boxes in np.broadcast_arrays(first, second))
    return shapely.distance(first, second).min(initial=np.inf)


def speeds(track):
    return np.hypot(*track.velocity.T)


def values(recording):
    return [
        [np.asarray(value).tolist() for value in dataclasses.astuple(track)]
        for track in recording.tracks
    ]


@pytest.mark.parametrize(
    ("seeds", "options"),
    [(range(16), {}), (range(16, 20), {"arrivals": 10, "seconds": 25, "noise": 2})],
)
def test_cars_keep_a_metre_apart(seeds, options):
    for seed in seeds:
        boxes = boxes_by_frame(made(seed, **options))
        first, second = np.triu_indices(boxes.shape[1], 1)
        assert clearance(boxes[:, first], boxes[:, second]) > 1, seed


def test_cars_drive_plausibly_and_some_must_stop():
    tracks = [track for seed in range(8) for track in made(seed).tracks]
    accelerations = np.concatenate([np.diff(speeds(track)) / 0.1 for track in tracks])
    assert 0.55 < accelerations.std() < 0.8
    assert accelerations.min() > -4.1 and accelerations.max() < 1.5
    assert 0.15 < np.mean([speeds(track).min() < 0.1 for track in tracks]) < 0.5
    for track in tracks:
        mean_velocity = (track.velocity[1:] + track.velocity[:-1]) / 2
        np.testing.assert_allclose(np.diff(track.position, axis=0), 0.1 * mean_velocity, atol=0.01)
        forward = np.stack([np.cos(track.heading), np.sin(track.heading)], axis=1)
        np.testing.assert_allclose(track.velocity, speeds(track)[:, None] * forward, atol=0.01)
        sideways = speeds(track)[1:] * np.diff(np.unwrap(track.heading)) / 0.1
        assert abs(sideways).max() < 3.5
        assert (np.hypot(*(track.position[[0, -1]] - 1000).T) > 70).all()  # a whole route


def test_holding_the_first_speed_often_ends_in_a_collision():
    crashed = []
    for recording in map(made, range(3)):
        boxes = boxes_by_frame(recording)
        for index, track in enumerate(recording.tracks):
            along = np.append(0, np.hypot(*np.diff(track.position, axis=0).T).cumsum())
            rows = along.searchsorted(np.arange(0, along[-1], 0.1 * speeds(track)[0]))
            rows = rows[: len(boxes) - track.first_frame]
            others = np.delete(boxes, index, axis=1)[track.first_frame :][: len(rows)]
            crashed.append(clearance(boxes[track.first_frame + rows, index, None], others) == 0)
    assert np.mean(crashed) > 0.5


def test_cars_stay_on_the_road():
    lanes = road_map(made(0)).lanes
    road = shapely.union_all([shapely.Polygon(lane).buffer(0.01) for lane in lanes])
    curbs = shapely.MultiLineString(list(synthetic_map().lines["curbstone"]))
    boxes = np.concatenate([boxes_by_frame(made(seed))[::5].reshape(-1, 5) for seed in range(2)])
    boxes = boxes[np.hypot(*(boxes[:, :2] - 1000).T) < 70]
    assert shapely.contains_xy(road, boxes[:, :2]).all()
    assert not shapely.intersects(curbs, polygons(boxes)).any()


def test_the_seed_decides():
    recording = made(1)
    assert values(synthetic_recording(1)) == values(recording) != values(made(2))
    assert (recording.name, recording.track, recording.first_frame) == ("synthetic_track001", 1, 1)
    assert np.diff([track.id for track in recording.tracks]).max() > 1
    assert np.diff([track.first_frame for track in recording.tracks]).min() < 0


def test_noise_adds_the_flaws_of_real_files_to_the_same_traffic():
    repeats = jitters = reversals = 0
    for clean, noisy in zip(made(2).tracks, made(2, noise=1).tracks, strict=True):
        assert (clean.id, clean.first_frame) == (noisy.id, noisy.first_frame)
        assert 0.01 < abs(clean.position - noisy.position).max() < 0.25
        moves = np.hypot(*np.diff(noisy.position, axis=0).T)[speeds(clean)[1:] == 0]
        repeats += (moves == 0).sum()
        jitters += ((moves > 0) & (moves < 0.005)).sum()
        reversals += ((noisy.velocity @ [1, 1j] * np.exp(-1j * noisy.heading)).real < -0.1).any()
    assert repeats > 20 and jitters > 20 and reversals > 0


@pytest.mark.parametrize("case", [None, 4])
def test_a_written_file_reads_back_without_repairs(case):
    recording = dataclasses.replace(made(2, noise=1), case=case)
    path = Path("town/vehicle_tracks_001.csv")
    write_recording(recording, path)
    (again,) = read_recordings(path)
    assert values(again) == values(recording)
    assert (again.rows, again.dt, again.case, again.repairs) == (recording.rows, 0.1, case, {})
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(ValueError, match="already exists"):
        write_recording(recording, path)
    with pytest.raises(ValueError, match="cannot write"):
        write_recording(recording, path / "below.csv")


def test_a_recording_from_elsewhere_has_its_own_map_or_none():
    recording = dataclasses.replace(made(0), location="town")
    assert road_map(recording) is None
    path = Path("town.osm")
    path.write_text(
        "<osm><node id='1' lat='.009' lon='.009'/><way><nd ref='1'/><nd ref='1'/></way></osm>"
    )
    assert set(road_map(dataclasses.replace(recording, map_path=path)).lines) == {"unknown"}


def test_the_shortest_recording_has_a_car():
    assert len(synthetic_recording(seconds=0.1, arrivals=0.01).tracks) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"seed": -1},
        {"seed": 0.5},
        {"seconds": 0},
        {"seconds": 1e9},
        {"arrivals": np.nan},
        {"noise": "yes"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        synthetic_recording(**options)

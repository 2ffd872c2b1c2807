"""The exact controller against what `intersim` computes, at the reference's own tolerances."""

from pathlib import Path

import numpy as np
import pytest

from maqac import rollout
from maqac_envs.traffic.reading.track_files import read_recordings
from maqac_envs.traffic.simulation.scenes import Scene
from maqac_rollout.traffic.controllers import replay

DATA = Path(__file__).parents[2] / "data" / "traffic"
TRACKS = DATA / "vehicle_tracks_000.csv"


@pytest.fixture(scope="module")
def reference():
    with np.load(DATA / "reference.npz") as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    with pytest.warns(UserWarning, match="are clipped"):
        rollout.generate_expert_data(TRACKS, out=folder, controller="exact")
    return folder


@pytest.fixture(scope="module")
def data(folder):
    return rollout.load_expert_data(folder)


@pytest.fixture(scope="module")
def place(reference):
    """Each row's progress [N], and the length [N] of its route."""
    car = np.searchsorted(reference["track_ids"], reference["row_track_id"])
    return reference["s"][reference["row_frame"] - 1, car], reference["s_max"][car]


def angle(difference):
    return abs(np.angle(np.exp(1j * difference)))


@pytest.mark.parametrize(
    ("mu", "suffix", "tolerances"),
    [(0, "", (1e-4, 0.005)), (0.002, "_mu002", (1e-3, 1e-3)), (0.01, "_mu010", (1e-3, 1e-3))],
)
def test_progress_and_speed(reference, mu, suffix, tolerances):
    scene = Scene(read_recordings(TRACKS)[0], chords=True)
    motion = replay(scene, "exact", mu)
    column = np.searchsorted(reference["track_ids"], [track.id for track in scene.tracks])
    for name, values, tolerance in zip("sv", motion, tolerances, strict=False):
        found, expected = np.full((300, 12), np.nan), reference[name + suffix]
        found[scene.row_frame, column[scene.row_car]] = values
        np.testing.assert_array_equal(np.isnan(found), np.isnan(reference["s"]))
        both = np.isfinite(found + expected)
        assert both.sum() > 1600 and abs(found - expected)[both].max() < tolerance


def test_rows_and_actions(reference, data):
    np.testing.assert_array_equal(data["frame"], reference["row_frame"])
    np.testing.assert_array_equal(data["track_id"], reference["row_track_id"])
    for key in ("state", "action", "relative_state", "path_x", "path_y"):
        np.testing.assert_array_equal(np.isnan(data[key]), np.isnan(reference[key]), strict=True)
    assert abs(data["action"] - reference["action"]).max() < 1e-5


def test_states(reference, data, place):
    error = data["state"] - reference["state"]
    inner = (place[0] > 3) & (place[0] < place[1] - 3)
    assert np.hypot(error[:, 0], error[:, 1]).max() < 0.06
    assert abs(error[:, 2]).max() < 0.005
    assert angle(error[inner, 3]).max() < 0.03 and angle(error[:, 3]).max() < 0.08
    assert abs(error[inner, 4]).max() < 0.04 and abs(error[:, 4]).max() < 0.25
    assert (-np.pi <= data["state"][:, 3]).all() and (data["state"][:, 3] < np.pi).all()


def test_relative_states(reference, data):
    error = np.nan_to_num(data["relative_state"] - reference["relative_state"])
    assert np.hypot(error[..., 0], error[..., 1]).max() < 0.12
    assert np.hypot(error[..., 2], error[..., 3]).max() < 0.8
    assert angle(error[..., 4]).max() < 0.1 and abs(error[..., 5]).max() < 0.3
    assert np.nanmax(abs(data["relative_state"][..., 4])) <= np.float32(np.pi)


def test_paths(reference, data, place):
    past = (place[0] - place[1])[:, None] + np.arange(10, 201, 10)
    error = np.hypot(*(data[key] - reference[key] for key in ("path_x", "path_y")))
    assert (error < np.where(past > 0, 0.1 + 0.15 * past, 0.06)).all()


def test_the_joint_layout_holds_the_same_rows_by_frame(folder, data):
    observations, actions = rollout.load_expert_data_raw(folder)
    assert observations["frame"].tolist() == list(range(2, 300))
    assert observations["relative_state"].shape == (298, 8, 8, 6) and actions.shape == (298, 8, 1)
    used = observations["track_id"] >= 0
    for key in ("track_id", "state", "relative_state", "path_x", "path_y"):
        np.testing.assert_array_equal(observations[key][used], data[key])
    np.testing.assert_array_equal(actions[used], data["action"])
    assert np.isnan(actions[~used]).all() and np.isnan(observations["state"][~used]).all()
    x = observations["state"][..., 0]
    others = np.where(np.eye(8), np.nan, x[:, None] - x[:, :, None])
    np.testing.assert_allclose(observations["relative_state"][..., 0], others, atol=1e-4)

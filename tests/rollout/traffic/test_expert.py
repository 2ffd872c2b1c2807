import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest

from maqac import envs, rollout
from maqac_envs.traffic.simulation.env import snapshot, traffic_of
from maqac_envs.traffic.synthetic.recordings import synthetic_recording
from maqac_envs.traffic.synthetic.roundabout import synthetic_map
from maqac_rollout.traffic import rows
from tests.envs.traffic.handmade import awkward, drive, measured, profile, recording

FROZEN = Path(__file__).parents[2] / "data" / "dataset_v1"
KEY = jax.random.key(0)


def expert(source, **options):
    (summary,) = rollout.generate_expert_data(source, **options)
    return summary, rollout.load_expert_data(summary["entry"])


def deviation(source, data):
    """From the raw positions, after checking that every car has exactly its recorded frames."""
    raw = {
        (frame, track.id): position
        for track in source.tracks
        for frame, position in enumerate(track.position, track.first_frame)
        if source.first_frame < frame < source.last_frame
    }
    labels = list(zip(data["frame"].tolist(), data["track_id"].tolist(), strict=True))
    assert labels == sorted(raw)
    return np.linalg.norm(data["state"][:, :2] - [raw[label] for label in labels], axis=1)


@pytest.mark.parametrize(
    ("seed", "noise", "origin"),
    [(0, 0.003, (0, 0)), (1, 0.02, (1e3, 1e3)), (2, 0.02, (5e5, 6e6)), (3, 0.05, (1e3, 1e3))],
)
def test_smooth_labels_follow_an_awkward_recording(seed, noise, origin):
    source = awkward(seed, noise=noise, origin=origin)
    summary, data = expert(source)
    assert deviation(source, data).max() <= summary["max_deviation_m"] + 1e-6 < 0.3
    assert summary["action_std"] == pytest.approx(data["action"].std())
    assert summary["collisions"] == []
    assert (summary["rows"], summary["vehicles"]) == (len(data["action"]), 12)
    for track in source.tracks:  # each by itself, so that the parked cars hide nothing
        own = data["track_id"] == track.id
        speed, action = data["state"][own, 2], data["action"][own, 0]
        assert action.std() < 1.2 or len(action) < 4
        np.testing.assert_allclose(np.diff(speed), 0.1 * action[:-1], atol=1e-9)


def test_the_exact_controller_stays_with_an_awkward_recording_but_zigzags():
    source = awkward(1)
    with pytest.warns(UserWarning, match="the exact controller follows all noise"):
        summary, data = expert(source, controller="exact")
    assert deviation(source, data).max() < 0.3 and summary["collisions"] == []
    assert summary["action_std"] > 3


def test_smooth_labels_follow_a_noisy_synthetic_recording():
    source = synthetic_recording(5, seconds=20, arrivals=1, noise=2)
    summary, data = expert(source)
    assert deviation(source, data).max() < 0.3 and data["action"].std() < 1.2
    assert summary["collisions"] == []


@pytest.mark.parametrize("dt", [0.04, 0.1, 0.5])
def test_smooth_labels_recover_the_true_acceleration_at_any_frame_rate(dt):
    speed = 4 + 3 * np.sin(0.4 * np.arange(0, 40, dt))
    track = measured(drive(1, 1, speed, curvature=0.02, dt=dt), np.random.default_rng(0))
    _, data = expert(recording(track, dt=dt))
    assert (data["action"][:, 0] - np.diff(speed)[1:] / dt).std() < 0.25


def test_an_abrupt_stop_is_followed_beyond_the_envs_bound():
    source = recording(drive(1, 1, profile((0, 8), (3, 8), (3.1, 0), (9, 0), (9.1, 5), (12, 5))))
    with pytest.warns(UserWarning, match="are clipped for training; check the tracks"):
        summary, data = expert(source)
    assert summary["max_deviation_m"] < 0.3 and data["action"].min() < -10
    assert rollout.load_dataset("expert_data").action.min() == -1


def test_stale_positions_at_speed_are_counted_and_stay_out_of_the_labels():
    truth, frames = drive(1, 1, [8] * 60), np.arange(60)
    lost = np.isin(frames, [1, 20, 21, 22, 23, 59])
    position = truth.position[np.maximum.accumulate(np.where(lost, 0, frames))]
    summary, data = expert(recording(dataclasses.replace(truth, position=position)))
    assert summary["repairs"] == {"stale_rows": 6}
    assert abs(data["action"]).max() < 0.1
    assert summary["max_deviation_m"] == pytest.approx(4 * 0.8, abs=0.02)


def test_cases_are_joined_in_the_order_of_their_numbers():
    one = recording(drive(1, 1, [8] * 3))
    cases = [dataclasses.replace(one, name=f"town_case{case}", case=case) for case in (10, 2, 1)]
    rollout.generate_expert_data(cases)
    assert list(rollout.load_expert_data()["scene"]) == ["town_case1", "town_case2", "town_case10"]
    with pytest.raises(ValueError, match="case must be"):
        rollout.load_expert_data(case="2")


@pytest.mark.parametrize("folder", ["root", "root/recorded_trackfiles/town"])
def test_a_folder_of_track_files_is_not_taken_for_a_dataset(folder):
    path = "root/recorded_trackfiles/town/vehicle_tracks_000.csv"
    envs.write_recording(recording(drive(1, 1, [8] * 3)), path)
    with pytest.raises(ValueError, match=r"is a folder of track files.*--root"):
        rollout.generate_expert_data(folder)
    with pytest.raises(ValueError, match="not a dataset; make one from it"):
        rollout.load_dataset(path)


def test_real_overlaps_are_reported_and_marked():
    passing = drive(9, 101, [5] * 60, start=(-20.25, 1.8))
    source = recording(drive(4, 101, [0] * 80), passing)
    with pytest.warns(UserWarning, match="1 collision .1 in the recording too.*4 and 9.*frame 134"):
        summary, _ = expert(source)
    frames = [101 + row for row in range(60) if abs(passing.position[row, 0]) <= 4]
    assert summary["collisions"] == [{"frames": frames, "ids": [4, 9], "in_recording": True}]
    assert rollout.load_dataset("expert_data").timestep.reward.min() == 0
    with pytest.raises(ValueError, match="strict, so it was not saved"):
        rollout.generate_expert_data(source, out="strict", strict=True)
    assert not list(Path("strict").iterdir())


@pytest.mark.parametrize("speed", [5.0, 0.5], ids=["driving", "creeping"])
@pytest.mark.parametrize("controller", ["smooth", "exact"])
def test_a_near_miss_stays_one_where_bodies_point_beside_their_course(speed, controller):
    """Two bodies lie side by side, 5 cm apart, and move 0.09 rad off the way that they point."""
    slip, across = 0.09, 2.05 * np.array([-np.sin(0.09), np.cos(0.09)])
    first, second = (drive(id, 1, [speed] * 100, start=id * across) for id in (0, 1))
    turned = np.full(100, slip)
    second = dataclasses.replace(second, heading=turned, length=12.0)
    second = dataclasses.replace(second, position=second.position - 3 * np.array([1, np.tan(slip)]))
    source = recording(dataclasses.replace(first, heading=turned), second)
    summary, data = expert(source, controller=controller)
    assert summary["collisions"] == [] and abs(data["state"][:, 3]).max() < 1e-6
    env = envs.make("traffic", recordings=source)
    boxes = snapshot(env, jax.jit(env.reset)(KEY)[0]).boxes
    np.testing.assert_allclose(boxes[:2, 2], slip, atol=1e-5)
    assert not len(traffic_of(env).scenes[0].overlapping_cars)


def test_a_collision_that_only_the_replay_has_is_marked_and_fined():
    braking = drive(2, 1, profile((0, 8), (2, 8), (4, 0), (8, 0)), start=(-28.5, 0))
    with pytest.warns(UserWarning, match="0 in the recording too"):
        summary, _ = expert(recording(drive(1, 1, [0] * 81), braking), controller="exact", mu=0.05)
    (collision,) = summary["collisions"]
    fined = rollout.load_dataset("expert_data").timestep.reward[0, :, 0] == -5
    assert not collision["in_recording"]
    assert (np.flatnonzero(fined) + 1).tolist() == collision["frames"]


@pytest.mark.parametrize("options", [{}, {"obs": "raw", "slots": 7, "max_acceleration": 3}])
def test_the_stored_rows_are_what_the_env_gives_for_the_stored_actions(options):
    speeds = [profile((0, 5), (3, 0), (5, 0)), [0] * 20, [6.0], profile((0, 2), (4, 6)), [4] * 30]
    tracks = [
        drive(9 - lane, first, speed, start=(lane, 3.3 * lane), heading=0.3, curvature=0.02)
        for lane, (first, speed) in enumerate(zip([3, 3, 23, 24, 40], speeds, strict=True))
    ]
    rollout.generate_expert_data(recording(*tracks), **options)
    stored = jax.tree.map(lambda x: x[0], rollout.load_dataset("expert_data"))
    env = envs.make("traffic", recordings="expert_data", **options)

    def step(carry, action):
        return env.step(KEY, carry[0], action), carry[1].replace(metrics={})

    played = jax.jit(lambda: jax.lax.scan(step, env.reset(KEY), stored.action)[1])()
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=2e-3, strict=True),
        jax.device_get(played),
        stored.timestep,
    )
    assert stored.timestep.terminated.sum() == 4


def test_with_one_car_controlled_each_has_an_episode_and_empty_stretches_take_no_rows():
    source = recording(drive(1, 1, [5] * 4), drive(2, 5000, [3] * 3))
    for control, steps in [("one", [0, 1, 2, 3, 4, 0, 1, 2]), ("all", list(range(8)))]:
        rollout.generate_expert_data(source, out=control, control=control)
        timestep = jax.tree.map(lambda x: x[0], rollout.load_dataset(control).timestep)
        assert timestep.step.tolist() == steps
        assert timestep.obs.active[:, 0].tolist() == [1, 1, 1, 1, 0, 1, 1, 1]
        assert timestep.last.tolist() == [0, 0, 0, 0, control == "one", 0, 0, 1]
        np.testing.assert_allclose(timestep.reward[:, 0], [0, *[0.5] * 4, 0, 0.3, 0.3], atol=1e-6)
        assert timestep.obs.active.shape[1] == (1 if control == "one" else 3)


@pytest.mark.parametrize("frames", [1, 2])
def test_a_recording_too_short_for_rows_gives_empty_arrays(frames):
    summary, data = expert(recording(drive(1, 1, [5] * frames)))
    assert summary["rows"] == 0 and data["relative_state"].shape == (0, 1, 6)
    assert rollout.load_expert_data_raw()[1].shape == (0, 1, 1)


def labelled(location, track, cars, case=None):
    tracks = [drive(id, 1, [5] * 6, start=(0, 3 * id)) for id in range(cars)]
    name = f"{location}_track{track:03d}" + (f"_case{case}" if case else "")
    return dataclasses.replace(
        recording(*tracks, name=name), location=location, track=track, case=case
    )


def test_recordings_share_compilations_and_loaders_pick_or_join_them(compilations):
    first, second = "DR_USA_Roundabout_FT", "DR_DEU_Roundabout_OF"
    rollout.generate_expert_data(labelled(first, 0, 1))
    compilations.clear()
    more = [labelled(first, 1, 2), labelled(second, 0, 3, case=1), labelled(second, 0, 20, case=2)]
    rollout.generate_expert_data(more)
    assert not compilations

    joined = rollout.load_expert_data()
    assert joined["relative_state"].shape == (4 * 26, 20, 6)
    one = rollout.load_expert_data(loc=0, track=1)
    assert "scene" not in one and one["relative_state"].shape == (8, 2, 6)
    picked = joined["scene"] == f"{first}_track001"
    np.testing.assert_array_equal(joined["state"][picked], one["state"])
    np.testing.assert_array_equal(joined["relative_state"][picked, :2], one["relative_state"])
    assert np.isnan(joined["relative_state"][picked, 2:]).all()
    assert len(set(rollout.load_expert_data(loc=second, track=0)["scene"])) == 2
    assert rollout.load_expert_data_raw(loc=2, track=0, case=1)[1].shape == (4, 3, 1)
    with pytest.raises(ValueError, match=r"4 recordings .* pick one with loc="):
        rollout.load_expert_data_raw()
    with pytest.raises(ValueError, match=f"no recording with track 7; it has {second}"):
        rollout.load_expert_data(track=7)


def test_a_bad_recording_stops_no_other_and_no_entry_is_replaced():
    with pytest.raises(ValueError, match=r"missing\.csv"):
        rollout.generate_expert_data(["missing.csv", labelled("here", 0, 1)])
    before = Path("expert_data/here_track000.npz").read_bytes()
    with pytest.raises(ValueError, match="already exists"):
        rollout.generate_expert_data(labelled("here", 0, 2))
    assert Path("expert_data/here_track000.npz").read_bytes() == before


def test_a_broken_map_costs_only_the_map():
    Path("map.osm").write_text("<osm")
    with pytest.warns(UserWarning, match="saved without its map"):
        expert(dataclasses.replace(labelled("here", 0, 1), map_path=Path("map.osm")))
    assert traffic_of(envs.make("traffic", recordings="expert_data")).scenes[0].road_map is None


def test_an_entry_that_would_be_mostly_padding_is_refused(monkeypatch):
    monkeypatch.setattr(rows, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="split the recording"):
        rollout.generate_expert_data(labelled("here", 0, 1))


def test_an_entry_holds_its_recording_and_its_map():
    source = synthetic_recording(1, seconds=3, noise=1)
    rollout.generate_expert_data(source)
    (scene,) = traffic_of(envs.make("traffic", recordings="expert_data")).scenes
    np.testing.assert_equal(dataclasses.asdict(scene.recording), dataclasses.asdict(source))
    np.testing.assert_equal(*map(dataclasses.asdict, (scene.stored_map, synthetic_map())))


def test_a_dataset_of_format_1_still_opens_and_matches_todays_observation():
    """Made by `generate_expert_data(frozen_recording(), out=FROZEN)`."""
    source, data = frozen_recording(), rollout.load_expert_data(FROZEN, loc="frozen", track=0)
    assert deviation(source, data).max() < 0.02
    rollout.generate_expert_data(FROZEN, out="again")
    jax.tree.map(
        lambda old, new: np.testing.assert_allclose(old, new, atol=1e-3),
        *map(rollout.load_dataset, (FROZEN, "again")),
    )


def frozen_recording():
    tracks = [
        drive(5, 3, profile((0, 6), (2, 4)), start=(1000, 1000), curvature=0.05),
        drive(2, 6, [5] * 14, start=(1009, 1014), heading=-1.6),
    ]
    named = recording(*tracks, name="frozen_track000")
    return dataclasses.replace(named, location="frozen", track=0)

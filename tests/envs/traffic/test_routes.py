import dataclasses

import numpy as np
import pytest

from maqac_envs.traffic.simulation.scenes import Scene
from tests.envs.traffic.handmade import drive, measured, profile, recording


def fitted(track, **options):
    """The scene, and the world pose [n, 4] on the route at every frame."""
    scene = Scene(recording(track), **options)
    pose = scene.cars.pose(scene.row_car, scene.cars.progress)
    pose[:, :2] += scene.origin
    return scene, pose


def errors(pose, truth):
    distance = np.linalg.norm(pose[:, :2] - truth.position, axis=1)
    return distance.max(), abs(np.angle(np.exp(1j * (pose[:, 2] - truth.heading)))).max()


@pytest.mark.parametrize("chords", [False, True])
@pytest.mark.parametrize("start", [(0, 0), (5e5, 9e6)])
def test_a_circle_is_recovered_anywhere_on_earth(start, chords):
    truth = drive(1, 1, profile((0, 8), (6, 1), (20, 9)), start=start, heading=3, curvature=-0.08)
    scene, pose = fitted(truth, chords=chords)
    distance, angle = errors(pose, truth)
    assert distance < 0.02 and angle < 0.02
    np.testing.assert_allclose(pose[10:-10, 3], -0.08, atol=0.005)
    np.testing.assert_allclose(scene.cars.route_length, 97, atol=0.1)
    np.testing.assert_allclose(scene.cars.speed, np.hypot(*truth.velocity.T), atol=0.15)


def test_a_route_goes_straight_on_past_its_end():
    truth = drive(1, 1, [5] * 41, curvature=0.05)
    scene, _ = fitted(truth)
    x, y, heading, curvature = scene.cars.pose(np.array(0), np.array(30.0))
    expected = truth.position[-1] + 10 * np.array([np.cos(1), np.sin(1)])
    np.testing.assert_allclose(scene.origin + np.array([x, y]), expected, atol=0.05)
    assert heading == pytest.approx(1, abs=0.01) and curvature == 0


@pytest.mark.parametrize("chords", [False, True])
def test_jitter_while_parked_neither_lengthens_the_route_nor_turns_the_car(chords):
    truth = drive(1, 1, profile((0, 5), (4, 0), (280, 0), (284, 5)), heading=1)
    scene, pose = fitted(measured(truth, np.random.default_rng(0), noise=0.003), chords=chords)
    distance, angle = errors(pose, truth)
    assert distance < 0.08 and angle < 0.03
    length = scene.cars.route_length[0]
    assert length > 30 if chords else length == pytest.approx(20, abs=0.05)


@pytest.mark.parametrize("metres", [0.05, 0.15, 0.4, 1.0, 1.9, 2.1, 6.0])
@pytest.mark.parametrize("at_first", [False, True])
def test_a_reversing_car_keeps_its_heading(metres, at_first):
    corners = [(0, 0 if at_first else 4), (4, 0), (6, -metres / 2), (8, 0), (14, 6)]
    truth = drive(1, 1, profile(*corners), heading=-2, curvature=0.05)
    scene, pose = fitted(measured(truth, np.random.default_rng(0), noise=0.005))
    distance, angle = errors(pose, truth)
    assert distance < 0.2 and angle < 0.12
    assert (np.diff(scene.cars.progress) >= 0).all()


@pytest.mark.parametrize("speed", [[0.0] * 200, [7.0], [7.0, 7.0], [0.0, 0.0], [1.0] * 5])
def test_a_car_that_hardly_moves_has_its_recorded_heading(speed):
    truth = drive(1, 1, speed, start=(1000, 1000), heading=2.5)
    flipped = truth.heading + np.pi * (np.arange(len(speed)) % 3 == 2)
    scene, pose = fitted(dataclasses.replace(truth, heading=flipped))
    assert max(errors(pose, truth)) < 1e-6
    np.testing.assert_allclose(scene.cars.speed, speed, atol=1e-6)


def test_a_waiting_car_whose_position_drifts_sideways_does_not_turn():
    truth = drive(1, 1, profile((0, 5), (4, 0), (14, 0), (18, 5)))
    drift = np.outer(profile((0, 0), (3, 0), (15, 0.6), (18, 0.6)), [0, 1])
    drifting = dataclasses.replace(truth, position=truth.position + drift)
    distance, angle = errors(fitted(drifting)[1], drifting)
    assert distance < 0.15 and angle < 0.2


def test_it_does_not_turn_either_if_its_body_slips_in_a_bend():
    truth = drive(1, 1, profile((0, 5), (4, 0), (14, 0), (18, 5)), curvature=0.05)
    drift = np.outer(profile((0, 0), (3, 0), (15, 0.6), (18, 0.6)), [-0.5, 0.9])
    seen = dataclasses.replace(truth, position=truth.position + drift, heading=truth.heading - 0.15)
    assert errors(fitted(seen)[1], seen)[1] < 0.4


def test_a_parked_car_that_rolls_back_does_not_turn_round():
    truth = drive(1, 1, profile((0, 0), (5, 0), (6, -0.8), (7, 0), (12, 0)), heading=1)
    assert max(errors(fitted(truth)[1], truth)) < 0.05


def test_a_moving_car_needs_no_recorded_heading():
    truth = drive(1, 1, [6] * 50, heading=2, curvature=0.1)
    _, pose = fitted(dataclasses.replace(truth, heading=np.zeros(50)))
    assert max(errors(pose, truth)) < 0.03


@pytest.mark.parametrize("lost", [[20, 41], [1], [1, 2, 58, 59], range(20, 26), [30, 32, 33, 35]])
def test_a_lost_measurement_is_not_a_stop(lost):
    truth, frames = drive(1, 1, [8] * 60), np.arange(60)
    stale = truth.position[np.maximum.accumulate(np.where(np.isin(frames, lost), 0, frames))]
    scene, pose = fitted(dataclasses.replace(truth, position=stale))
    assert max(errors(pose, truth)) < 0.01
    np.testing.assert_allclose(scene.cars.speed, 8, atol=0.02)


def test_any_scribble_gives_a_finite_route_of_bounded_size():
    random = np.random.default_rng(0)
    for _ in range(150):
        frames, scale = int(random.integers(1, 40)), 10 ** random.uniform(-3, 3)
        steps = random.normal(0, scale, (frames, 2)) * (random.random((frames, 1)) < 0.7)
        track = dataclasses.replace(drive(1, 1, [1] * frames), position=steps.cumsum(0).round(3))
        scene, pose = fitted(track, chords=bool(random.integers(2)))
        assert np.isfinite(pose).all() and np.isfinite(scene.cars.poses).all()
        assert len(scene.cars.poses) <= 25 * frames

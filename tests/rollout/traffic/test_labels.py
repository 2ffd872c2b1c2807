"""Labels from noisy tracks, against the accelerations that made those tracks."""

import dataclasses
import json
import warnings

import numpy as np
import pytest

from maqac import envs, rollout
from maqac.cli import main
from maqac_envs.traffic.simulation.scenes import Scene
from maqac_envs.traffic.simulation.smoothing import tracker_noise
from maqac_rollout.traffic.controllers import replay
from tests.envs.traffic.handmade import awkward, drive, profile, recording


def moved(track, offsets):
    return dataclasses.replace(track, position=(track.position + offsets).round(3))


def from_a_drone(noise=0.25):
    offsets = np.random.default_rng(1).normal(0, noise, (200, 2))
    return recording(moved(drive(1, 1, [8] * 200, start=(900, 1000)), offsets), name="drone")


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_steady_car_seen_through_noise_hardly_accelerates(capsys):
    (summary,) = rollout.generate_expert_data(from_a_drone())
    assert rms(rollout.load_expert_data()["action"]) < 0.5
    assert (summary["noisy_vehicles"], summary["clipped_share"]) == (1, 0)
    assert summary["noise_m"] == pytest.approx(0.25, rel=0.15)
    assert main(["expert", "expert_data", "--out", "again"]) == 0
    assert "1 of its 1 vehicles have about 0.2" in capsys.readouterr().out


FLAWS = {
    "white": lambda random, shape: random.normal(0, 0.25, shape),
    "coarse": lambda random, shape: random.normal(0, 0.6, shape),
    "heavy tails": lambda random, shape: 0.1 * random.standard_t(2, shape),
    "rare glitches": lambda random, shape: 2.0 * (np.arange(shape[0]) % 97 == 50)[:, None],
}


@pytest.mark.parametrize("dt", [0.04, 0.1, 0.2])
@pytest.mark.parametrize("flaw", FLAWS)
def test_labels_keep_the_driving_and_lose_the_noise(flaw, dt):
    speed = np.maximum(3.5 + 4 * np.cos(0.35 * np.arange(0, 40, dt)), 0)  # with two stops
    truth = drive(1, 1, speed, curvature=0.02, dt=dt)
    track = moved(truth, FLAWS[flaw](np.random.default_rng(0), truth.position.shape))
    labels = replay(Scene(recording(track, dt=dt)), "smooth", 0).acceleration
    assert rms(labels - np.gradient(speed, dt)) < 0.5 and abs(labels).max() < 4


@pytest.mark.parametrize("dt", [0.01, 0.1, 1.0])
def test_any_noise_gives_finite_labels(dt):
    random = np.random.default_rng(0)
    for frames in (4, 5, 9, 600):
        for scale in (0.2, 30):
            offsets = scale * random.standard_cauchy((frames, 2)).clip(-30, 30)
            track = moved(drive(1, 1, [8] * frames, dt=dt), offsets)
            assert np.isfinite(replay(Scene(recording(track, dt=dt)), "smooth", 0)).all()


def test_what_a_vehicle_can_do_is_not_taken_for_noise():
    abrupt = drive(1, 1, profile((0, 8), (3, 8), (3.1, 0), (9, 0), (9.1, 5), (12, 5)))
    assert not any(tracker_noise(track.position, 0.1) for track in (abrupt, *awkward(1).tracks))
    assert not tracker_noise(drive(1, 1, [9] * 30, curvature=0.1, dt=1).position, 1)


def test_labels_that_are_clipped_get_a_warning_with_the_noise_and_their_share(capsys):
    envs.write_recording(from_a_drone(), "drone.csv")
    assert main(["expert", "drone.csv", "--controller", "exact", "--json"]) == 0
    printed, warning = capsys.readouterr()
    summary, stored = json.loads(printed), rollout.load_dataset("expert_data")
    share = np.mean(abs(stored.action[stored.timestep.obs.active]) == 1)
    assert summary["clipped_share"] == share > 0.5
    assert f"{100 * share:.3g}% are clipped" in warning and "about 0.2" in warning


def test_a_bound_that_clips_real_driving_gets_a_warning():
    source = recording(drive(1, 1, profile((0, 0), (5, 10))))
    with pytest.warns(UserWarning, match="up to 2.0 m/s.2, of which 100% .* max_acceleration"):
        rollout.generate_expert_data(source, max_acceleration=1)


@pytest.mark.parametrize("load", [rollout.load_dataset, rollout.load_expert_data])
@pytest.mark.parametrize("noise", [0.01, 0.25])
def test_an_earlier_entry_opens_and_says_if_its_labels_would_now_differ(load, noise):
    (summary,) = rollout.generate_expert_data(from_a_drone(noise))
    with np.load(summary["entry"]) as entry:
        arrays = dict(entry)
    meta = json.loads(str(arrays["meta"]))
    del meta["info"]["labels_version"]
    np.savez(summary["entry"], **arrays | {"meta": json.dumps(meta)})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rollout.generate_expert_data("expert_data", out="new")
        load("new")
        load("expert_data")
    advice = [str(x.message) for x in caught if x.category is UserWarning]
    assert len(advice) == (noise > 0.1)
    assert all("`maqac expert expert_data --out NEW`" in text for text in advice)

"""Recordings made from formulas, independently of the synthetic generator."""

import dataclasses

import numpy as np

from maqac_envs.traffic.recording import Recording, Track

DT = 0.1


def recording(*tracks, name="handmade", dt=DT):
    tracks = tuple(sorted(tracks, key=lambda track: track.id))
    rows = sum(len(track.position) for track in tracks)
    return Recording(name, name, None, None, dt, tracks, rows)


def drive(id, first_frame, speed, *, start=(0, 0), heading=0.0, curvature=0.0, dt=DT):
    """A 4 m by 2 m car on a line or a circle. A negative `speed` [n] reverses."""
    speed = np.asarray(speed, float)
    distance = np.append(0, np.cumsum(dt * (speed[1:] + speed[:-1]) / 2))
    turn = curvature * distance
    place = distance * np.sinc(turn / 2 / np.pi) * np.exp(1j * (heading + turn / 2))
    velocity = speed * np.exp(1j * (heading + turn))
    position, velocity = (np.column_stack([z.real, z.imag]) for z in (place, velocity))
    return Track(id, first_frame, position + start, velocity, heading + turn, 4.0, 2.0)


def profile(*corners, dt=DT):
    """Speeds that go linearly through the `corners` (seconds, m/s)."""
    seconds, speeds = np.transpose(corners)
    return np.interp(np.arange(round(seconds[-1] / dt) + 1) * dt, seconds, speeds)


def measured(track, random, *, noise=0.02, parked=0.003):
    """As a tracker reports it: noise, held positions at a crawl, flipped headings, 3 decimals."""
    frames, speed = len(track.position), np.linalg.norm(track.velocity, axis=1)
    spread = np.where(speed > 0, noise, parked)[:, None]
    position = track.position + spread * random.normal(size=(frames, 2))
    held = (speed < 0.5) & (random.random(frames) < 0.3)
    position = position[np.maximum.accumulate(np.where(held, 0, np.arange(frames)))]
    velocity = track.velocity + 3 * spread * random.normal(size=(frames, 2))
    heading = (
        track.heading + random.normal(0, 0.005, frames) + np.pi * (random.random(frames) < 0.2)
    )
    return dataclasses.replace(
        track, position=position.round(3), velocity=velocity.round(3), heading=heading.round(3)
    )


def awkward(seed, *, noise=0.02, origin=(1000, 1000)):
    """All that makes real files hard. Lanes are 0.5 m apart, and no boxes overlap."""
    random = np.random.default_rng(seed)
    stops = [(0, 6), (4, 0), (9, 0), (12, 3), (15, 0), (17, 0), (22, 7), (25, 7)]
    back = [(0, 4), (4, 0), (6, 0), (7, -0.3), (8, 0), (10, 0), (11, -1), (12, 0), (17, 5)]
    speeds = [
        (501, profile(*stops)),
        (501, np.zeros(3000)),  # never moves
        (480, profile((0, 5), (5, 0), (290, 0), (299.9, 8))),  # parks for minutes
        (520, profile(*back)),
        (510, profile((0, 3), (4, 0), (30, 0))),  # ends at a standstill
        (530, profile((0, 0), (20, 0), (30, 0.2), (40, 0.2), (45, 5))),  # creeps
        (500, profile((0, 0), (2, -1.5), (4, 0), (5, 0), (12, 6))),  # backs out first
        (540, [6.0]),
        (541, [6.0, 6.0]),
        (542, [0.4, 0.4, 0.4]),
        (4000, profile((0, 10), (26, 10))),  # 260 m, after an empty stretch
    ]
    ids = random.permutation(100)[: len(speeds) + 1]
    tracks = [
        drive(int(id), first, speed, start=np.add(origin, (0, 2.5 * lane)))
        for lane, (id, (first, speed)) in enumerate(zip(ids, speeds, strict=False))
    ]
    start = np.add(origin, (0, -40))
    tracks.append(drive(int(ids[-1]), 505, profile(*stops), start=start, curvature=1 / 9))
    return recording(*(measured(track, random, noise=noise) for track in tracks))

"""One car drives, and the others replay and brake for it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from maqac import envs
from maqac_envs.traffic.simulation.drives import Drives
from maqac_envs.traffic.simulation.env import traffic_of
from tests.envs.traffic.handmade import drive, recording

KEY = jax.random.key(0)


def player(*tracks, steps):
    """From the accelerations of the first car's drive to its states, on the host."""
    env = Drives.like(traffic_of(envs.make("traffic", recordings=recording(*tracks))))

    def step(state, acceleration):
        state = env.step(KEY, state, jnp.full((1, 1), acceleration / 4))[0]
        return state, state

    scan = jax.jit(lambda xs: jax.lax.scan(step, env.drive(jnp.int32(0))[0], xs)[1])
    return lambda *parts: jax.device_get(scan(np.pad(np.hstack(parts), (0, steps))[:steps]))


@pytest.fixture(scope="module", params=[0.0, 1 / 25], ids=["straight", "curved"])
def platoon(request):
    """Three cars at 6 m/s, with 5 m between them: nearer than the IDM would like."""

    def car(id, behind):
        turn = -request.param * behind
        place = -behind * np.sinc(turn / 2 / np.pi) * np.exp(1j * turn / 2)
        start = (place.real, place.imag)
        return drive(id, 1, [6] * 200, start=start, heading=turn, curvature=request.param)

    return player(car(1, 0), car(2, 9), car(3, 18), steps=400)


def test_nobody_brakes_for_a_car_that_keeps_to_its_recording(platoon):
    states = platoon([0.0])
    np.testing.assert_allclose(states.progress[:199, 1], 0.6 * np.arange(1, 200), atol=0.05)
    assert not states.lag.any() and states.present[198, :3].all() and not states.present[199].any()


def test_a_queue_forms_behind_a_car_that_stops_and_then_makes_its_drives_late(platoon):
    states = platoon([-4.0] * 150, [2.0] * 30)
    gaps = 5 - np.diff(states.progress[:, :3])
    assert not states.collided.any() and gaps[:300].min() > 1
    np.testing.assert_allclose(gaps[149], 2, atol=0.3)  # the IDM's gap at a standstill
    assert states.speed[149, :3].max() < 0.05 and states.speed[:, 1:3].max() < 6.05
    assert states.present[300, :3].all() and states.speed[300, 1:3].min() > 5
    moved = np.diff(states.progress[:300, 1:3], axis=0)
    np.testing.assert_allclose(moved, 0.1 * states.speed[1:300, 1:3], atol=0.005)


def test_a_follower_moves_as_a_plain_loop_of_the_idm_does():
    play = player(drive(1, 1, [6] * 200), drive(2, 1, [6] * 200, start=(-15, 0)), steps=100)
    states, place, speed = play([-2.0] * 100), -15.0, 6.0
    ahead, pace = (np.append(x, xs[:, 0]) for x, xs in [(0, states.progress), (6, states.speed)])
    for step in range(100):
        wanted = 2 + max(0, 1.2 * speed + speed * (speed - pace[step]) / (2 * np.sqrt(1.5 * 2)))
        change = 1.5 * (1 - (wanted / (ahead[step] - place - 4)) ** 2)
        if 0.6 * step - ahead[step] > 1.001:
            speed = np.clip(speed + 0.1 * change, 0, 6)
        place += 0.1 * speed
        assert states.progress[step, 1] - 15 == pytest.approx(place, abs=0.3)
    assert speed < 0.3


def test_crossing_traffic_does_not_give_way():
    crossing = drive(2, 1, [6] * 100, start=(4.5, -30), heading=np.pi / 2)
    states = player(drive(1, 1, [6] * 100), crossing, steps=60)([-4.0] * 60)
    assert np.argmax(states.collided) in (44, 45) and not states.lag.any()


def test_a_blocked_entry_neither_hits_the_car_nor_holds_up_other_roads():
    behind = [drive(n, 20 * n, [4] * 60) for n in range(2, 30)]
    elsewhere = drive(99, 590, [4] * 60, start=(0, 50))
    states = player(drive(1, 1, [4] * 60), *behind, elsewhere, steps=600)([-4.0] * 600)
    assert not states.collided.any() and states.present[:588].sum(axis=1).max() == 1
    assert states.present[588:].sum(axis=1).min() == 2


@pytest.mark.slow
def test_drives_keep_the_env_contract():
    source = recording(drive(1, 1, [6] * 30), drive(2, 5, [5] * 30, start=(0, 9)))
    envs.check(Drives.like(traffic_of(envs.make("traffic", recordings=source)), max_steps=20))


def test_control_each_plays_whole_drives_of_the_cars_that_move():
    tracks = drive(1, 1, [6] * 60), drive(2, 1, [0] * 60, start=(0, 20))
    scene = recording(*tracks, drive(3, 1, [6] * 30, start=(0, 50)))
    env = envs.make("traffic", recordings=scene, control="each", max_steps=100)

    @jax.jit
    @jax.vmap
    def ending(key, action):
        def step(carry):
            return env.step(key, carry[0], jnp.full((1, 1), action))

        state, timestep = jax.lax.while_loop(lambda x: ~x[1].last, step, env.reset(key))
        return state.ego, timestep

    keys = jax.random.split(KEY, 16)
    cars, coasting = ending(keys, jnp.zeros(16))
    assert len(set(cars.tolist())) == 2
    assert coasting.terminated.all() and coasting.metrics["completed"].all()
    assert set(coasting.step.tolist()) == {30, 60}
    stopping = ending(keys, -jnp.ones(16))[1]
    assert not stopping.metrics["completed"].any() and not stopping.terminated.any()
    assert (stopping.step == 100).all()

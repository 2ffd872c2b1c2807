"""Score a driver in closed loop against the recordings. Shapes: E episodes, T rows, A agents."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from maqac_envs.archives import require_memory
from maqac_envs.branching import select
from maqac_envs.capabilities import Actor
from maqac_envs.traffic.scoring.baselines import constant_speed, idm
from maqac_envs.traffic.scoring.tally import HORIZON, divergence, histogram
from maqac_envs.traffic.simulation.drives import Drives
from maqac_envs.traffic.simulation.env import Traffic, inner_state, traffic_of
from maqac_envs.traffic.simulation.slots import END_MARGIN, TrafficState
from maqac_envs.types import ArrayTree, Env, TimeStep
from maqac_envs.validation import require_integer, require_known

BASELINES = {"idm": idm, "constant_speed": constant_speed}


def score(
    key: Array, env: Env, driver: Actor | str, *, episodes: int, outcomes: bool
) -> dict[str, float]:
    """The scores of `rollout.evaluate_driving`, for a policy or one of the `BASELINES`."""
    require_integer("episodes", episodes)
    traffic = traffic_of(env)
    if isinstance(driver, str):
        require_known("baseline", driver, BASELINES)

    @jax.jit
    def play(key: Array) -> TrafficState:
        return jax.vmap(lambda key: _play(key, env, driver))(jax.random.split(key, episodes))

    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(play.eval_shape(key)))
    require_memory(f"the record of {episodes:,} episodes", size, "play fewer or shorter ones")
    states: Any = jax.device_get(play(key))
    trips = _trips(traffic, states)
    return (_outcomes(traffic, states) if outcomes else {}) | {
        "success": float(1 - states.failed[:, -1].sum() / states.entered[:, -1].sum()),
        "rmse_10s_m": _position_error(traffic, states, trips),
        "acceleration_jsd": jensen_shannon(*_accelerations(traffic, states, trips)),
    }


def jensen_shannon(first: NDArray[Any], second: NDArray[Any]) -> float:
    """The divergence in bits, from 0 to 1, between the histograms of two sets of accelerations."""
    if not len(first) or not len(second):
        return float("nan")
    return float(divergence(histogram(first), histogram(second)))


def _play(key: Array, env: Env, driver: Actor | str) -> TrafficState:
    """The states [T] of one episode; its final state repeats to the end."""
    traffic = traffic_of(env)
    Carry = tuple[Array, ArrayTree, TimeStep, ArrayTree]

    def step(carry: Carry, _: None) -> tuple[Carry, TrafficState]:
        key, state, timestep, kept = carry
        key, action_key, step_key = jax.random.split(key, 3)
        if isinstance(driver, str):
            wish = BASELINES[driver](traffic, inner_state(state))
            action = (wish / traffic.max_acceleration)[:, None]
        else:
            kept, action = driver.act(kept, action_key, timestep.obs)
        outcome, following = env.step(step_key, state, action)
        state = select(timestep.last, state, outcome)
        following = following.replace(last=following.last | timestep.last)
        kept = None if isinstance(driver, str) else driver.see(kept, action, following)
        return (key, state, following, kept), inner_state(state)

    key, reset_key = jax.random.split(key)
    state, first = env.reset(reset_key)
    kept = None if isinstance(driver, str) else driver.start(first.obs)
    longest = max(int(scene.cars.last.max()) for scene in traffic.scenes) + 1
    steps = env.spec.max_steps or longest
    steps = steps if isinstance(traffic, Drives) else min(steps, longest)  # a drive may outlast it
    _, rest = jax.lax.scan(step, (key, state, first, kept), length=steps)
    states: TrafficState = jax.tree.map(
        lambda x, xs: jnp.concatenate([x[None], xs]), inner_state(state), rest
    )
    return states


def _outcomes(env: Traffic, states: Any) -> dict[str, float]:
    """The shares of the controlled cars that reached their goal, collided, and did neither."""
    entered, collided = (int(count[:, -1].sum()) for count in (states.entered, states.failed))
    car, then = states.car[:, :-1], states.car[:, 1:]
    left = (states.present & states.controlled)[:, :-1] & (then != car)
    left &= np.asarray(env.tables.cars.route_length)[car] > END_MARGIN  # not just parked
    crashed = states.crashed[:, :-1] | (states.crashed[:, 1:] & (then < 0))
    # Within one step of `ActionRepeat`, a car may collide, leave and pass its slot on unseen.
    completed = min(int((left & ~crashed).sum()), entered - collided)
    counts = {"completed": completed, "collided": collided}
    counts["timed_out"] = entered - completed - collided
    return {name: count / entered for name, count in counts.items()}


class _Trips(NamedTuple):
    """One entry for each controlled car of each episode."""

    episode: Any
    slot: Any
    car: Any
    start: Any  # the frame from which the recording has it in this episode
    end: Any  # and up to which, had the episode run its full length
    first_row: Any  # it holds its slot from this row
    last_row: Any  # up to this one


def _trips(env: Traffic, states: Any) -> _Trips:
    cars = jax.device_get(env.tables.cars)
    # Slot by slot, a car's rows are consecutive.
    episode, slot, row = np.nonzero(states.controlled.swapaxes(1, 2))
    car = states.car[episode, row, slot]
    first = np.flatnonzero(np.diff(car, prepend=-1) | np.diff(episode, prepend=-1))
    last_row = row[np.append(first[1:], len(row)) - 1]
    episode, slot, car, reset = episode[first], slot[first], car[first], states.frame[:, 0]
    start = np.maximum(cars.first[car], reset[episode])
    # An episode that ended because its one car left would otherwise have gone on.
    cut_short = env.one_car & ~states.present[:, -1, 0]
    final = np.where(cut_short, reset.astype(np.int64) + env.max_steps, states.frame[:, -1])
    end = np.minimum(cars.last[car], final[episode])
    return _Trips(episode, slot, car, start, end, row[first], last_row)


def _position_error(env: Traffic, states: Any, trips: _Trips) -> float:
    tables = jax.device_get(env.tables)
    raw = np.concatenate([scene.recorded_boxes[:, :2] for scene in env.scenes])
    errors = []
    for trip in map(_Trips._make, zip(*trips, strict=True)):
        dt, frames = tables.dt[states.scene[trip.episode, 0]], states.frame[trip.episode]
        frame = trip.start + round(HORIZON / dt)
        if frame > trip.end:
            continue
        row = np.clip(np.searchsorted(frames, frame, "right") - 1, trip.first_row, trip.last_row)
        at = trip.episode, row, trip.slot
        # A car that has left goes straight on at its last speed.
        coasted = states.present[at] * states.speed[at] * (frame - frames[row]) * dt
        pose = tables.cars.pose(trip.car, np.asarray(states.progress[at] + coasted))
        errors.append(pose[:2] - raw[tables.cars.row(trip.car, np.asarray(frame))])
    return float(np.sqrt(np.square(errors).sum(axis=1).mean())) if errors else float("nan")


def _accelerations(env: Traffic, states: Any, trips: _Trips) -> tuple[NDArray[Any], NDArray[Any]]:
    """Those that the controlled cars achieved, and those of the same cars in the recording."""
    tables = jax.device_get(env.tables)
    dt = tables.dt[states.scene[:, 0]]
    seconds = np.diff(states.frame, axis=1)[..., None] * dt[:, None, None]
    drove = (states.present & states.controlled)[:, :-1] & (seconds > 0)
    driven = (np.diff(states.speed, axis=1) / np.where(seconds > 0, seconds, 1))[drove]
    first, last = (tables.cars.row(trips.car, frame) for frame in (trips.start, trips.end))
    recorded = [
        np.diff(tables.cars.speed[start : end + 1]) / dt[episode]
        for start, end, episode in zip(first, last, trips.episode, strict=True)
    ]
    return driven, np.concatenate(recorded)

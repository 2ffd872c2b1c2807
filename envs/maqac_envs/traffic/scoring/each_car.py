"""Score a driver by one whole drive of every recorded car. Shapes: N drives."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs import keys
from maqac_envs.capabilities import Actor
from maqac_envs.traffic.scoring import baselines
from maqac_envs.traffic.scoring.episode_queue import play_all
from maqac_envs.traffic.scoring.tally import BINS, HORIZON, Tally, bin_of, histogram
from maqac_envs.traffic.simulation.drives import MAX_STEPS, Drives, DriveState
from maqac_envs.traffic.simulation.env import MAX_SLOTS, inner_state, traffic_of
from maqac_envs.types import ArrayTree, Env, EnvSpec, TimeStep
from maqac_envs.validation import require_integer, require_shape
from maqac_envs.wrappers import TimeLimit, Wrapper

# Each one's law, and the share of its recorded speed with which the car enters.
_BASELINES = {
    "idm": (baselines.idm, 1.0),
    "constant_speed": (baselines.constant_speed, 1.0),
    "standing": (baselines.constant_speed, 0.0),
    "expert": (baselines.expert, 1.0),
}
BASELINES = tuple(_BASELINES)
_AT_ONCE_ON_CPU, _AT_ONCE = 16, 1024  # drives


class _Log(NamedTuple):
    """What one drive has come to so far."""

    returns: Array
    accelerations: Array  # [BINS]: frames
    at_horizon: Array  # the progress then, if the car holds its speed


class _Drive(NamedTuple):
    state: ArrayTree  # with that of any wrappers
    driver: Any  # what a policy keeps between steps
    log: _Log


_Step = Callable[[Array, ArrayTree, Any], tuple[ArrayTree, Any, Array]]
"""From the drive's index, the state and what the driver keeps, to the next two and a reward."""


class EachCar:
    """The drives of some recordings, by default those of `env`. Its methods are pure."""

    def __init__(self, env: Env, *, recordings: Any = None, max_steps: int = MAX_STEPS) -> None:
        self.env = env
        self.drives = Drives.like(traffic_of(env), recordings=recordings, max_steps=max_steps)
        self._recorded = _Recorded.of(self.drives)

    @property
    def left_out(self) -> int:
        """The cars that never moved, and so have no drive."""
        return len(self.drives.tables.cars.first) - len(self.drives.driven)

    def drive(self, key: Array, actor: Actor) -> Tally:
        agents = traffic_of(self.env).spec.num_agents if actor.agents is None else actor.agents
        require_integer("agents", agents, maximum=MAX_SLOTS)

        def begin(index: Array) -> tuple[ArrayTree, tuple[Array, TimeStep, ArrayTree]]:
            own_key, reset_key = keys.split(jax.random.fold_in(key, index))
            state, first = _stand_in(self.env, self.drives, index, agents).reset(reset_key)
            return state, (own_key, first, actor.start(first.obs))

        def step(index: Array, state: ArrayTree, driver: Any) -> tuple[ArrayTree, Any, Array]:
            (key, timestep, kept), env = driver, _stand_in(self.env, self.drives, index, agents)
            key, action_key, step_key = keys.split(key, 3)
            kept, action = actor.act(kept, action_key, timestep.obs)
            state, timestep = env.step(step_key, state, action)
            return state, (key, timestep, actor.see(kept, action, timestep)), timestep.reward[0]

        return self._play(begin, step)

    def baseline(self, which: Array | int) -> Tally:
        """The drives of `BASELINES[which]`, with no wrappers. One program serves all four."""
        drives, (laws, shares) = self.drives, zip(*_BASELINES.values(), strict=True)

        def begin(index: Array) -> tuple[ArrayTree, None]:
            state, share = drives.drive(index)[0], jnp.array(shares, jnp.float32)[which]
            return state.replace(speed=state.speed.at[0].multiply(share)), None

        def step(index: Array, state: ArrayTree, _: None) -> tuple[ArrayTree, None, Array]:
            wish = jax.lax.switch(which, [lambda x, law=law: law(drives, x) for law in laws], state)
            action = wish[:, None] / drives.max_acceleration
            state, timestep = drives.step(jax.random.key(0), state, action)
            return state, None, timestep.reward[0]

        return self._play(begin, step)

    def _play(self, begin: Callable[[Array], tuple[ArrayTree, Any]], step: _Step) -> Tally:
        drives, recorded = self.drives, jax.tree.map(jnp.asarray, self._recorded)

        def coasted(index: Array, state: DriveState) -> Array:
            seconds: Array = (recorded.horizon[index] - state.step) * recorded.dt[index]
            return state.progress[0] + state.speed[0] * seconds

        def start(index: Array) -> _Drive:
            state, driver = begin(index)
            counts = jnp.zeros(BINS, jnp.int32)
            return _Drive(state, driver, _Log(jnp.float32(0), counts, coasted(index, _own(state))))

        def advance(index: Array, drive: _Drive) -> tuple[_Drive, Array]:
            state, driver, reward = step(index, drive.state, drive.driver)
            before, after, log = _own(drive.state), _own(state), drive.log
            frames = after.step - before.step  # more than one under `ActionRepeat`
            change = (after.speed[0] - before.speed[0]) / (frames * recorded.dt[index])
            is_early = after.step <= recorded.horizon[index]
            log = _Log(
                log.returns + reward,
                log.accelerations.at[bin_of(change)].add(frames),
                jnp.where(is_early, coasted(index, after), log.at_horizon),
            )
            over = after.completed | after.collided | (after.step >= drives.max_steps)
            return _Drive(state, driver, log), over

        def result(drive: _Drive) -> tuple[Any, ...]:
            state = _own(drive.state)
            return state.completed, state.collided, state.step, state.progress[0], drive.log

        at_once = _AT_ONCE_ON_CPU if jax.default_backend() == "cpu" else _AT_ONCE
        completed, collided, steps, progress, log = play_all(
            len(drives.driven), at_once, start, advance, result
        )
        cars, car = drives.tables.cars, drives.driven
        entry = cars.progress[cars.first_row[car]]
        speed = (progress - entry) / (steps * recorded.dt)
        error = cars.pose(car, log.at_horizon)[:, :2] - recorded.place
        tally = Tally(
            cars=jnp.ones(len(car)),
            completed=completed,
            collided=collided,
            returns=log.returns,
            steps=steps,
            distance=jnp.minimum(progress, jnp.maximum(cars.route_length[car], entry)) - entry,
            speed=speed,
            speed_error=abs(speed - recorded.speed),
            long_enough=recorded.long_enough,
            squared_error=jnp.where(recorded.long_enough, (error**2).sum(axis=-1), 0),
            accelerations=log.accelerations,
            recorded_accelerations=recorded.accelerations,
        )
        return Tally(*(column.astype(jnp.float32) for column in tally))


def _own(state: ArrayTree) -> DriveState:
    inner = inner_state(state)
    assert isinstance(inner, DriveState)
    return inner


class _Recorded(NamedTuple):
    """What each driven car did in its recording; every field is [N, ...]."""

    dt: Any
    horizon: Any  # frames
    long_enough: Any
    place: Any  # [N, 2]: its raw position at the horizon
    speed: Any  # the mean
    accelerations: Any  # [N, BINS]

    @classmethod
    def of(cls, drives: Drives) -> "_Recorded":
        cars, rows = jax.device_get(drives.tables.cars), []
        tracks = [(scene, track) for scene in drives.scenes for track in scene.tracks]
        for car in drives.driven:
            (scene, track), first = tracks[car], cars.first_row[car]
            dt, frames = scene.recording.dt, len(track.position) - 1
            horizon = round(HORIZON / dt)
            place = track.position[min(horizon, frames)] - scene.origin
            frames_driven = min(frames, drives.max_steps)
            span = slice(first, first + frames_driven + 1)
            speed = np.ptp(cars.progress[span]) / (frames_driven * dt)
            counts = histogram(np.diff(cars.speed[span]) / dt)
            rows.append((dt, horizon, frames >= horizon, place, speed, counts))
        columns = map(np.array, zip(*rows, strict=True))
        return cls(*(x if x.dtype == bool else x.astype(f"{x.dtype.kind}4") for x in columns))


def _stand_in(env: Env, drives: Drives, index: Array, agents: int) -> Env:
    """The wrappers of `env`, but for time limits, around the drive `index` among `agents`."""
    if not isinstance(env, Wrapper):
        return _FirstAgent(drives, index, agents)
    inner = _stand_in(env.env, drives, index, agents)
    if isinstance(env, TimeLimit):
        return inner
    wrapper = copy.copy(env)
    vars(wrapper)["env"] = inner
    return wrapper


class _FirstAgent(Wrapper):
    """The car is agent 0, and any others are inactive."""

    env: Drives

    def __init__(self, env: Drives, index: Array, agents: int) -> None:
        super().__init__(env)
        self.index, self.agents = index, agents

    @property
    def spec(self) -> EnvSpec:
        return dataclasses.replace(self.env.spec, num_agents=self.agents)

    def reset(self, key: Array) -> tuple[ArrayTree, TimeStep]:
        return self._padded(*self.env.drive(self.index))

    def step(self, key: Array, state: ArrayTree, action: Array) -> tuple[ArrayTree, TimeStep]:
        require_shape("action", action, (self.agents, 1))
        return self._padded(*self.env.step(key, state, jnp.asarray(action)[:1]))

    def _padded(self, state: ArrayTree, timestep: TimeStep) -> tuple[ArrayTree, TimeStep]:
        obs, reward, terminated = jax.tree.map(
            lambda x: jnp.pad(x, [(0, self.agents - 1)] + [(0, 0)] * (x.ndim - 1)),
            (timestep.obs, timestep.reward, timestep.terminated),
        )
        obs = obs.replace(action_mask=jnp.ones_like(obs.action_mask))
        return state, timestep.replace(obs=obs, reward=reward, terminated=terminated)

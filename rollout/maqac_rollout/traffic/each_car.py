"""Score a driver by one whole drive of every recorded car. Shapes: N drives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from maqac_envs import Env, TimeStep, keys
from maqac_envs.traffic.simulation.drives import MAX_STEPS, Drives, DriveState
from maqac_envs.traffic.simulation.snapshots import inner_state, traffic_of
from maqac_envs.types import ArrayTree
from maqac_envs.validation import require_integer, require_known
from maqac_rollout.acting import Player
from maqac_rollout.traffic import accelerations, baselines
from maqac_rollout.traffic.drive_scores import Tally, summarize
from maqac_rollout.traffic.lanes import play_all
from maqac_rollout.traffic.scores import HORIZON
from maqac_rollout.traffic.stand_in import stand_in
from maqac_rollout.types import PolicyFn

# Each one's law, and the share of its recorded speed with which the car enters.
_BASELINES = {
    "idm": (baselines.idm, 1.0),
    "constant_speed": (baselines.constant_speed, 1.0),
    "standing": (baselines.constant_speed, 0.0),
    "expert": (baselines.expert, 1.0),
}
BASELINES = tuple(_BASELINES)
_CPU_LANES, _ACCELERATOR_LANES = 16, 1024


def evaluate_each_car(
    key: Array,
    env: Env,
    policy: PolicyFn | str,
    *,
    agents: int | None = None,
    max_steps: int = MAX_STEPS,
) -> dict[str, Any]:
    """Drive every car of a `traffic` env's recordings once. This is `maqac eval --each-car`.

    A drive lasts from the car's entry until it leaves, collides or has used `max_steps` frames.
    The other cars replay, and brake for it. This compiles its own rollout and finishes on the
    host, so do not jit it.

    Args:
        key: decides the draws of a policy that makes any.
        env: gives the recordings, the kind of observation and any wrappers. Its `control` and
            its time limit do not matter.
        policy: as for `evaluate`; or "idm", "constant_speed", "standing" or "expert".
        agents: how many agents the policy expects; by default the env's. It drives as the first,
            and the others are inactive. 1 is quickest, for a policy that treats all slots alike.
        max_steps: the frames after which a drive has timed out.

    Returns:
        The shares `completed`, `collided` and `timed_out`, which add up to 1, the other scores
        of docs/traffic.md, the number of `cars`, and under `intervals` each score's 95% interval.
    """
    test = EachCar(env, max_steps=max_steps)
    if isinstance(policy, str):
        require_known("baseline", policy, BASELINES)
        return summarize(jax.jit(test.baseline)(BASELINES.index(policy)))
    return summarize(jax.jit(lambda key: test.drive(key, policy, agents=agents))(key))


class _Log(NamedTuple):
    """What one drive has come to so far."""

    returns: Array
    accelerations: Array  # [BINS]: frames
    at_horizon: Array  # the progress then, if the car holds its speed


class _Lane(NamedTuple):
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

    def drive(self, key: Array, policy: PolicyFn, *, agents: int | None = None) -> Tally:
        agents = traffic_of(self.env).spec.num_agents if agents is None else agents
        require_integer("agents", agents)

        def begin(index: Array) -> tuple[ArrayTree, tuple[Array, TimeStep, Player]]:
            own_key, reset_key = keys.split(jax.random.fold_in(key, index))
            state, first = stand_in(self.env, self.drives, index, agents).reset(reset_key)
            return state, (own_key, first, Player.start(policy, first.obs))

        def step(index: Array, state: ArrayTree, driver: Any) -> tuple[ArrayTree, Any, Array]:
            (key, timestep, player), env = driver, stand_in(self.env, self.drives, index, agents)
            key, action_key, step_key = keys.split(key, 3)
            player, action = player.act(policy, action_key, timestep.obs)
            state, timestep = env.step(step_key, state, action)
            return state, (key, timestep, player.see(action, timestep)), timestep.reward[0]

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

        def start(index: Array) -> _Lane:
            state, driver = begin(index)
            counts = jnp.zeros(accelerations.BINS, jnp.int32)
            return _Lane(state, driver, _Log(jnp.float32(0), counts, coasted(index, _own(state))))

        def advance(index: Array, lane: _Lane) -> tuple[_Lane, Array]:
            state, driver, reward = step(index, lane.state, lane.driver)
            before, after, log = _own(lane.state), _own(state), lane.log
            frames = after.step - before.step  # more than one under `ActionRepeat`
            change = (after.speed[0] - before.speed[0]) / (frames * recorded.dt[index])
            is_early = after.step <= recorded.horizon[index]
            log = _Log(
                log.returns + reward,
                log.accelerations.at[accelerations.bin_of(change)].add(frames),
                jnp.where(is_early, coasted(index, after), log.at_horizon),
            )
            over = after.completed | after.collided | (after.step >= drives.max_steps)
            return _Lane(state, driver, log), over

        def result(lane: _Lane) -> tuple[Any, ...]:
            state = _own(lane.state)
            return state.completed, state.collided, state.step, state.progress[0], lane.log

        lanes = _CPU_LANES if jax.default_backend() == "cpu" else _ACCELERATOR_LANES
        completed, collided, steps, progress, log = play_all(
            len(drives.driven), lanes, start, advance, result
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
            counts = accelerations.histogram(np.diff(cars.speed[span]) / dt)
            rows.append((dt, horizon, frames >= horizon, place, speed, counts))
        columns = map(np.array, zip(*rows, strict=True))
        return cls(*(x if x.dtype == bool else x.astype(f"{x.dtype.kind}4") for x in columns))

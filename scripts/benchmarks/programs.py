"""The measures that are Python programs. `programs.py FUNCTION JSON_ARGUMENTS` prints JSON."""

import dataclasses
import json
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import jax
import mujoco
import numpy as np

import maqac
from maqac import envs, rollout
from maqac.runs.execution.drivers import Hosted, Overlapped
from maqac.runs.plan import make_plan
from maqac.training.trainer import steps_per_iteration

Figures = dict[str, Any]

CHUNK = 32  # iterations, as a run makes them in one call
KEY = jax.random.key(0)
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def machine() -> Figures:
    versions = {module.__name__: module.__version__ for module in (maqac, jax, mujoco)}
    device = jax.devices()[0].device_kind
    return {"device": device, "cores": CORES, "python": platform.python_version(), **versions}


def train(task: str | envs.Env, steps: int) -> Figures:
    result = maqac.train(task, steps=max(steps, 512), progress=False)
    return {"steps": result.history[-1]["step"]}


def train_on_vector(task: str, steps: int) -> Figures:
    env = envs.from_gymnasium(lambda: gymnasium.make_vec(task, 16))
    return train(env, steps)


def trainer(task: str, steps: int) -> Figures:
    tuned = maqac.make_trainer(task)
    run, iterations = jax.jit(tuned.run, donate_argnums=0), max(steps // tuned.num_envs, 1)
    state, _ = jax.block_until_ready(run(tuned.init(KEY), 1))
    seconds = _seconds(lambda: run(state, iterations))
    return {"steps/s": iterations * tuned.num_envs / seconds}


def halves(task: str, rounds: int) -> Figures:
    """Steps a second of a run's two threads, and of each alone."""
    plan = make_plan(task, overrides={})
    programs = Overlapped(plan)
    state = programs.advance(programs.start(None), 1)[0]
    learner, drawn = state.learner, programs.draw(state.replace(learner=None))

    def both() -> None:
        nonlocal state
        state = programs.advance(state, CHUNK)[0]

    def collecting() -> Any:
        nonlocal state
        state = programs.warm_up(state, CHUNK)
        return state

    def learning() -> Any:
        nonlocal learner  # it must go on, since a few updates do far more than the others
        for _ in range(CHUNK):
            learner = plan.trainer.learn(learner, drawn)[0]
        return learner

    times = _in_turns(rounds, both=both, collecting=collecting, learning=learning)
    return {name: CHUNK * steps_per_iteration(plan.trainer) / x for name, x in times.items()}


def collect_on_host(task: str, rounds: int) -> Figures:
    """A run's collecting, with its policy and its replay, against a loop that only steps."""
    plan = make_plan(task, overrides={})
    programs, count = Hosted(plan), plan.trainer.num_envs
    state = programs.start(None)
    copies = [gymnasium.make(task.removeprefix("gymnasium:")) for _ in range(count)]
    actions = [[env.action_space.sample() for env in copies] for _ in range(CHUNK)]
    for seed, env in enumerate(copies):
        env.reset(seed=seed)

    def ours() -> Any:
        nonlocal state
        state = programs.warm_up(state, CHUNK)
        return state.ended

    def bare() -> None:
        for row in actions:
            for env, action in zip(copies, row, strict=True):
                if any(env.step(action)[2:4]):
                    env.reset()

    times = _in_turns(rounds, maqac=ours, bare=bare)
    rates = {f"steps/s, {name}": CHUNK * count / seconds for name, seconds in times.items()}
    return {"copies": count, **rates, "ratio": times["bare"] / times["maqac"]}


def accelerated(seeds: int, steps: int | None, seconds: float | None) -> Figures:
    """The default task on MJX, for `steps`, or for `seconds` after its first evaluation."""
    curve: list[tuple[float, float, int]] = []

    def note(line: dict[str, Any]) -> None:
        curve.append((line["wall_time"], line["eval_return"], line["step"]))
        if seconds and curve[-1][0] - curve[0][0] >= seconds:
            raise maqac.StopTraining

    if steps is None:
        options: dict[str, Any] = {"minutes": 10, "eval_every": 100_000}
    else:  # the sizes of a long run with one seed, on one device
        usual = maqac.make_trainer(preset="accelerator")
        options = {"steps": steps, "seeds": seeds, "devices": 1, "num_envs": usual.num_envs}
        options["warmup_steps"] = min(usual.warmup_steps, steps // 4)
    maqac.train(engine="mjx", preset="accelerator", out="run", callback=note, **options)
    (started, _, _), (ended, last, step) = curve[0], curve[-1]
    times = {"seconds to the first evaluation": started, "seconds after it": ended - started}
    return {**times, "steps": step, "return": last, "curve": curve}


def update(precision: str, calls: int) -> Figures:
    """MASAC with the networks, batch and losses of `peer_di_engine.py`."""
    widths = {"actor_head_hidden_size": 256, "critic_head_hidden_size": 256}
    model = maqac.networks.ContinuousMAQAC(
        12, 17, 3, "reparameterization", True, precision=precision, **widths
    )
    rates = {"actor_lr": 1e-3, "critic_lr": 1e-3, "temperature_lr": 3e-4, "tau": 0.005}
    learner = maqac.MASAC(model=model, value_per="agent", actor_delay=1, **rates)
    spec = envs.EnvSpec(num_agents=2, action_size=3)
    return {"updates/s": 1 / _in_turns(calls, one=_updater(learner, spec, 12, 17))["one"]}


def many_agents(agents: int, calls: int) -> Figures:
    """Milliseconds of CPU for an update, by the learner and the kind of action and reward."""
    kinds = {
        "continuous, one reward": {"action_size": 2, "shared_reward": True},
        "continuous, a reward each": {"action_size": 2, "shared_reward": False},
        "discrete, one reward": {"action_size": 5, "shared_reward": True, "discrete": True},
        "discrete, a reward each": {"action_size": 5, "shared_reward": False, "discrete": True},
    }
    figures = {}
    for learner in (maqac.MASAC(), maqac.HASAC()):
        for kind, fields in kinds.items():
            step = _updater(learner, envs.EnvSpec(num_agents=agents, **fields), 16, 32)
            jax.block_until_ready(step())
            count, start = calls * learner.actor_delay, time.process_time()
            jax.block_until_ready([step() for _ in range(count)])
            name = f"ms, {type(learner).__name__}, {kind}"
            figures[name] = 1000 * (time.process_time() - start) / count
    return figures


def _updater(learner: Any, spec: envs.EnvSpec, seen: int, shared: int) -> Callable[[], Any]:
    """One jitted update on 256 synthetic transitions, with these sizes of observation."""
    rng, agents = np.random.default_rng(0), spec.num_agents

    def uniform(*shape: int) -> Any:
        return rng.uniform(-1, 1, (256, *shape)).astype(np.float32)

    legal = np.ones((256, agents, spec.action_size), bool)
    before, after = (
        envs.Observation(uniform(agents, seen), uniform(1, shared), legal, legal[..., 0])
        for _ in range(2)
    )
    action = uniform(agents, spec.action_size)
    action = action.argmax(-1) if spec.discrete else action
    discount = np.full((256, agents), 0.99, np.float32)
    batch = jax.device_put(rollout.Batch(before, action, uniform(agents), discount, after))
    state = jax.jit(learner.init, static_argnums=1)(KEY, spec, jax.tree.map(lambda x: x[0], before))
    jitted = jax.jit(learner.update, donate_argnums=1)

    def step() -> Any:
        nonlocal state
        state, metrics = jitted(KEY, state, batch)
        return metrics

    return step


def engine_c(task: str, rounds: int) -> Figures:
    from mujoco.batch import Batch

    unroll = _Unroll(task, "c", copies=256, steps=20)
    batch, controls = Batch(unroll.model, 256), np.asarray(unroll.controls)

    def bare() -> None:
        batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE)
        batch.qpos, batch.qvel = unroll.joints
        for ctrl in controls:
            batch.ctrl = ctrl
            batch.step(nstep=unroll.substeps)

    return unroll.rates(rounds, bare=bare)


def engine_mjx(task: str, rounds: int, engine: str = "mjx") -> Figures:
    from mujoco import mjx

    copies, steps = (64, 4) if jax.default_backend() == "cpu" else (4096, 50)
    unroll = _Unroll(task, engine, copies, steps)
    impl = "jax" if engine == "mjx" else "warp"
    room = {"naconmax": 32 * copies, "njmax": 128} if engine == "warp" else {}
    model = mjx.put_model(unroll.model, impl=impl)
    blank = mjx.make_data(unroll.model, impl=impl, **room)

    def bare(qpos: Any, qvel: Any, controls: Any) -> Any:
        def step(data: Any, ctrl: Any) -> Any:
            return mjx.step(model, data.replace(ctrl=ctrl)), None

        with jax.default_matmul_precision("highest"):
            held = controls.repeat(unroll.substeps, axis=0)
            return jax.lax.scan(step, blank.replace(qpos=qpos, qvel=qvel), held)[0].qpos

    jitted = jax.jit(jax.vmap(bare, (0, 0, 1)))
    return unroll.rates(rounds, bare=lambda: jitted(*unroll.joints, unroll.controls))


def engine_warp(task: str, rounds: int) -> Figures:
    return engine_mjx(task, rounds, "warp")


class _Unroll:
    """Copies of a task under random actions, and what a bare engine needs to make those steps."""

    def __init__(self, task: str, engine: str, copies: int, steps: int) -> None:
        env = envs.make(task, engine=engine)
        robot, repeats = _robot(env)
        keys, shape = jax.random.split(KEY, copies), (steps, copies, 1, env.spec.action_size)
        actions = jax.random.uniform(KEY, shape, minval=-1, maxval=1)
        self.model, self.controls = robot.model, actions[:, :, 0]
        self.joints = jax.vmap(robot.initial_joints)(keys)
        self.substeps = repeats * round(robot.dt / robot.model.opt.timestep)
        self._steps = copies * steps * repeats  # as Gymnasium counts them
        start = jax.jit(jax.vmap(env.reset_to))(*self.joints)[0]
        step = jax.vmap(env.step)
        scan = jax.jit(lambda start, xs: jax.lax.scan(lambda s, x: step(keys, s, x), start, xs)[1])
        self._ours = lambda: scan(start, actions)

    def rates(self, rounds: int, bare: Callable[[], Any]) -> Figures:
        times = _in_turns(rounds, maqac=self._ours, bare=bare)
        return {f"steps/s, {name}": self._steps / seconds for name, seconds in times.items()}


def _robot(env: Any) -> tuple[envs.Robot, int]:
    """The robot inside the wrappers, and how often they repeat an action."""
    repeats = 1
    while not isinstance(env, envs.Robot):
        env, repeats = env.env, repeats * (env.repeats if isinstance(env, envs.ActionRepeat) else 1)
    return env, repeats


def _random_controls(task: str, nbatch: int) -> tuple[mujoco.MjModel, np.ndarray, np.ndarray]:
    model = _robot(envs.make(task, engine="c"))[0].model
    state = np.concatenate([[0], model.qpos0, np.zeros(model.nv)])
    return model, state, np.random.default_rng(0).uniform(-1, 1, (nbatch, 100, model.nu))


def open_loop(task: str, nbatch: int) -> Figures:
    import mujoco.rollout

    model, state, control = _random_controls(task, nbatch)
    jitted = jax.jit(lambda control: rollout.rollout(model, state, control))
    # MuJoCo at its best: the pool and each thread's MjData are made once, outside the timing.
    data, on_device = [mujoco.MjData(model) for _ in range(CORES)], jax.device_put(control)
    with mujoco.rollout.Rollout(nthread=CORES) as pool:
        times = _in_turns(
            5,
            mujoco=lambda: pool.rollout(model, data, state, control),
            maqac=lambda: rollout.rollout(model, state, control),
            jitted=lambda: jitted(on_device),
        )
    return {f"seconds, {name}": seconds for name, seconds in times.items()}


def open_loop_on_mjx(task: str, nbatch: int) -> Figures:
    model, state, control = _random_controls(task, nbatch)
    times = _in_turns(3, mjx=lambda: rollout.rollout(model, state, control, engine="mjx"))
    return {"steps/s": 100 * nbatch / times["mjx"]}


def record(task: str, steps: int) -> Figures:
    """Collect from 16 envs under random actions, save that as `data`, and load it."""
    env = envs.make(task)

    def policy(key: jax.Array, obs: envs.Observation) -> jax.Array:
        return envs.random_action(key, env.spec, obs)

    rows = jax.block_until_ready(rollout.collect(KEY, env, policy, steps=steps, num_envs=16))
    return {
        "rows": 16 * steps,
        "seconds to save": _seconds(lambda: rollout.save_dataset("data", env, rows)),
        "seconds to load": _seconds(lambda: rollout.load_dataset("data")),
    }


def write_demonstrations(task: str, kind: str, episodes: int) -> Figures:
    """Synthetic episodes of 200 steps, as an `npz` file or a `minari` dataset."""
    game, rng = gymnasium.make(task), np.random.default_rng(0)
    action = game.action_space.sample()
    seen = rng.uniform(-1, 1, (episodes, 201, *game.reset()[0].shape)).astype(np.float32)
    arrays = {
        "actions": rng.uniform(-0.1, 0.1, (episodes, 200, *action.shape)).astype(np.float32),
        "rewards": np.zeros((episodes, 200)),
        "terminations": np.zeros((episodes, 200), bool),
        "truncations": np.tile(np.arange(200) == 199, (episodes, 1)),
    }
    if kind == "npz":
        arrays |= {"observations": seen[:, :-1], "next_observations": seen[:, 1:]}
        np.savez("demos.npz", **jax.tree.map(np.concatenate, arrays))
        return {"path": "demos.npz"}

    import minari
    from minari.data_collector import EpisodeBuffer

    os.environ["MINARI_DATASETS_PATH"] = str(Path.cwd())
    buffers = [
        EpisodeBuffer(observations=seen[k], **{name: x[k] for name, x in arrays.items()})
        for k in range(episodes)
    ]
    minari.create_dataset_from_buffers("demos-v0", buffers, game)
    return {"path": "demos-v0"}


def write_tracks(rows: int) -> Figures:
    """A noisy synthetic recording of about this many rows."""
    recording = envs.synthetic_recording(seconds=30 + rows / 150, noise=1)  # more than enough
    tracks = sorted(recording.tracks, key=lambda track: track.first_frame)
    ends = np.cumsum([len(track.position) for track in tracks])
    count = min(int(np.searchsorted(ends, rows)) + 1, len(tracks))
    recording = dataclasses.replace(recording, tracks=tuple(tracks[:count]))
    envs.write_recording(recording, "vehicle_tracks_000.csv")
    return {"rows": int(ends[count - 1]), "vehicles": count}


def _seconds(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def _in_turns(rounds: int, **rivals: Callable[[], Any]) -> dict[str, float]:
    """Each one's median seconds, after a first call that compiles. A machine's speed drifts."""
    _, *times = ([_seconds(rival) for rival in rivals.values()] for _ in range(1 + rounds))
    return dict(zip(rivals, map(statistics.median, zip(*times, strict=True)), strict=True))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))

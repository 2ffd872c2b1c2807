"""maqac's side of the timings: `workers.py FUNCTION JSON_ARGUMENTS` prints the result as JSON."""

import os
import platform
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch
from timing import in_turns, robot_of, serve

import maqac
from maqac import envs, rollout
from maqac.defaults import hardware
from maqac.learners import ALGORITHMS
from maqac_envs.cores import usable_cores


def machine() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "cores": usable_cores(),
        "bfloat16": hardware.has_bfloat16(),
        "python": platform.python_version(),
        **{module.__name__: module.__version__ for module in (maqac, jax, mujoco)},
    }


def update_rates(seconds: float) -> dict[str, float]:
    """With the networks, batch and losses of `peer_di_engine.py`, one jitted call for each."""
    key, env = jax.random.key(0), envs.make("mamujoco-halfcheetah-2x3", engine="c")
    obs, rng = jax.eval_shape(env.reset, key)[1].obs, np.random.default_rng(0)

    def filled(x: Any) -> Any:
        shape = (256, *x.shape)
        return np.ones(shape, bool) if x.dtype == bool else rng.normal(size=shape).astype(x.dtype)

    before, after = (jax.tree.map(filled, obs) for _ in range(2))
    action, ones = np.tanh(filled(np.zeros((2, 3), np.float32))), np.ones((256, 2), np.float32)
    batch = jax.device_put(rollout.Batch(before, action, ones, 0.99 * ones, after))

    def updater(precision: str) -> Callable[[], Any]:
        model = maqac.networks.ContinuousMAQAC(
            *(12, 17, 3, "reparameterization", True),
            actor_head_hidden_size=256,
            critic_head_hidden_size=256,
            precision=precision,
        )
        rates = {"actor_lr": 1e-3, "critic_lr": 1e-3, "temperature_lr": 3e-4, "tau": 0.005}
        algorithm = maqac.MASAC(model=model, value_per="agent", actor_delay=1, **rates)
        state = jax.jit(algorithm.init, static_argnums=1)(key, env.spec, env.reset(key)[1].obs)
        update = jax.jit(algorithm.update, donate_argnums=1)

        def step() -> Any:
            nonlocal state
            state, metrics = update(key, state, batch)
            return metrics

        return step

    kinds = ("float32", "bfloat16") if hardware.has_bfloat16() else ("float32",)
    return in_turns({kind: updater(kind) for kind in kinds}, len(kinds) * seconds)


def update_seconds(name: str, agents: int, discrete: bool, shared: bool, seconds: float) -> float:
    """Process CPU time for an update of the learner's defaults, on 256 made-up transitions."""
    key, rng, size = jax.random.key(0), np.random.default_rng(0), 5 if discrete else 2
    spec = envs.EnvSpec(
        num_agents=agents, action_size=size, discrete=discrete, shared_reward=shared
    )

    def uniform(*shape: int) -> Any:
        return rng.uniform(-1, 1, (256, *shape)).astype(np.float32)

    legal = np.ones((256, agents, size), bool)
    before, after = (
        envs.Observation(uniform(agents, 16), uniform(1, 32), legal, legal[..., 0]) for _ in "12"
    )
    action = uniform(agents, size).argmax(-1) if discrete else uniform(agents, size)
    discount = np.full((256, agents), 0.99, np.float32)
    batch = jax.device_put(rollout.Batch(before, action, uniform(agents), discount, after))
    algorithm = ALGORITHMS[name]()
    first = jax.tree.map(lambda x: x[0], before)
    state = jax.jit(algorithm.init, static_argnums=1)(key, spec, first)
    update = jax.jit(algorithm.update, donate_argnums=1).lower(key, state, batch).compile()
    times, end = [], time.monotonic() + seconds
    while len(times) < 2 or time.monotonic() < end:
        start = time.process_time()
        for _ in range(algorithm.actor_delay):
            state, _ = jax.block_until_ready(update(key, state, batch))
        times.append((time.process_time() - start) / algorithm.actor_delay)
    return float(np.median(times[1:]))


def default_learners(tasks: dict[str, dict[str, Any]]) -> dict[str, str | None]:
    """The name of what `maqac train` picks for each task with these options."""
    from maqac.learners.registry import name_of
    from maqac.runs.plan import make_plan

    plans = {id: make_plan(id, overrides={}, env_options=options) for id, options in tasks.items()}
    return {id: name_of(type(plan.trainer.algorithm)) for id, plan in plans.items()}


def env_rates(id: str, seconds: float) -> dict[str, float]:
    """Steps of Gymnasium's length, so an action that is repeated counts twice."""
    env, lanes, steps = envs.make(id, engine="c"), 256, 20
    robot, repeats = robot_of(env)
    ours, joints, actions = _unrolled(env, lanes, steps)
    batch, substeps = (
        Batch(robot.model, lanes),
        repeats * round(robot.dt / robot.model.opt.timestep),
    )
    controls = np.asarray(actions)[:, :, 0]

    def bare() -> None:
        batch.reset(stage=mujoco.mjtStage.mjSTAGE_NONE)
        batch.qpos, batch.qvel = joints
        for ctrl in controls:
            batch.ctrl = ctrl
            batch.step(nstep=substeps)

    rates = in_turns({"maqac": ours, "batch": bare}, seconds)
    return {name: rate * lanes * steps * repeats for name, rate in rates.items()}


def mjx_rates(id: str, seconds: float) -> dict[str, float]:
    from mujoco import mjx

    env, lanes, steps = envs.make(id, engine="mjx"), 64, 4
    if jax.default_backend() != "cpu":
        lanes, steps = 4096, 50
    robot, repeats = robot_of(env)
    ours, joints, actions = _unrolled(env, lanes, steps)
    controls = jnp.repeat(actions[:, :, 0], repeats * round(robot.dt / robot.model.opt.timestep), 0)

    def bare(model: mujoco.MjModel) -> Callable[[], Any]:
        on_device, blank = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")

        def unroll(qpos: Any, qvel: Any, controls: Any) -> Any:
            def step(data: Any, ctrl: Any) -> Any:
                return mjx.step(on_device, data.replace(ctrl=ctrl)), None

            with jax.default_matmul_precision("highest"):
                return jax.lax.scan(step, blank.replace(qpos=qpos, qvel=qvel), controls)[0].qpos

        run = jax.jit(jax.vmap(unroll, (0, 0, 1)))
        return lambda: run(*joints, controls)

    stock = robot_of(envs.make(id, engine="c"))[0].model
    rates = in_turns({"maqac": ours, "bare": bare(robot.model), "stock": bare(stock)}, seconds)
    return {name: rate * lanes * steps * repeats for name, rate in rates.items()}


def first_update(*flags: str) -> None:
    """Print the clock when `maqac train` has made its first updates, and leave."""
    from maqac.cli import main
    from maqac.runs.execution.loop import Loop

    train = Loop._train

    def train_once(loop: Loop, iterations: int) -> None:
        train(loop, iterations)
        print(time.time(), flush=True)
        os._exit(0)

    Loop._train = train_once
    sys.exit(main(["train", *flags]))


def replay_rates(seconds: float) -> list[dict[str, float]]:
    """Training with the default replay and with ten times that, both sampled as if full."""
    from maqac.runs.execution.drivers import make_programs
    from maqac.runs.plan import make_plan

    trainer, sizes, iterations = maqac.make_trainer(), {}, 16

    def advancer(rows: int) -> Callable[[], None]:
        programs = make_programs(make_plan(overrides={"replay_size": rows}))
        state = programs.start(None)
        programs.wait()
        sizes[rows] = sum(x.nbytes for x in jax.tree.leaves(state.replay))
        filled = jnp.int32(rows // trainer.num_envs)
        state = state.replace(replay=state.replay.replace(filled=filled))

        def advance() -> None:
            nonlocal state
            state, _ = programs.advance(state, iterations)

        return advance

    runs = {rows: advancer(rows) for rows in (trainer.replay_size, 10 * trainer.replay_size)}
    return [
        {"rows": rows, "bytes": sizes[rows], "rate": rate * iterations * trainer.num_envs}
        for rows, rate in in_turns(runs, seconds).items()
    ]


def mappo_rates(scenario: str, seconds: float) -> dict[str, float]:
    """Env steps/s as `maqac train` makes them, with the sizes of `peer_jaxmarl.py`."""
    from maqac.runs.execution.drivers import make_programs
    from maqac.runs.plan import make_plan

    sizes = {"num_envs": 128, "rollout_steps": 128, "epochs": 4, "minibatches": 4, "burn_in": 0}
    sizes |= dict.fromkeys(("actor_width", "critic_width", "memory_width"), 128)
    sizes |= {"actor_depth": 1, "critic_depth": 1}
    overrides, iterations = {**sizes, "memory": "gru", "network": "mlp", "precision": "float32"}, 2
    theirs = {"simulator": "jaxmarl"}  # so that only the learners differ

    def advancer(name: str) -> Callable[[], None]:
        plan = make_plan(f"smax-{scenario}", name, overrides=overrides, env_options=theirs)
        programs = make_programs(plan)
        state = programs.start(None)
        programs.wait()

        def advance() -> None:
            nonlocal state
            state, _ = programs.advance(state, iterations)

        return advance

    rates = in_turns({name: advancer(name) for name in ("mappo", "ippo")}, seconds)
    steps = iterations * sizes["num_envs"] * sizes["rollout_steps"]
    return {name: rate * steps for name, rate in rates.items()}


def _unrolled(env: envs.Env, lanes: int, steps: int) -> tuple[Callable[[], Any], Any, Any]:
    """A jitted scan under random actions, its starting joints, and the actions [steps, lanes]."""
    keys = jax.random.split(jax.random.key(0), lanes)
    joints = jax.vmap(robot_of(env)[0].initial_joints)(keys)
    start = jax.jit(jax.vmap(env.reset_to))(*joints)[0]
    shape = (steps, lanes, 1, env.spec.action_size)
    actions = jax.random.uniform(keys[0], shape, minval=-1, maxval=1)

    @jax.jit
    def unroll(start: Any, actions: Any) -> Any:
        return jax.lax.scan(lambda x, a: jax.vmap(env.step)(keys, x, a), start, actions)[1]

    return lambda: unroll(start, actions), joints, actions


if __name__ == "__main__":
    serve(globals())

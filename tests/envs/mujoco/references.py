"""Live Gymnasium and Gymnasium-Robotics envs, played with plain loops."""

import functools
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from filelock import FileLock
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.mujoco.pusher_v4 import PusherEnv
from gymnasium_robotics import mamujoco_v1

from maqac import envs

KEY = jax.random.key(0)

# id: Gymnasium's name, action repeat, steps, score of a return
NEWT = {
    "mujoco-inverted-pendulum": ("InvertedPendulum", 2, 500, lambda r: np.clip(r, 0, 1000) / 1000),
    "mujoco-reacher": ("Reacher", 1, 50, lambda r: 1 + np.clip(r, -50, 0) / 50),
    "mujoco-pusher": ("Pusher", 1, 100, lambda r: 1 + np.clip(r, -150, 0) / 150),
    "mujoco-halfcheetah": ("HalfCheetah", 1, 1000, lambda r: np.clip(r, 0, 15000) / 15000),
    "mujoco-ant": ("Ant", 2, 500, lambda r: np.clip(r, 0, 5000) / 5000),
    "mujoco-hopper": ("Hopper", 2, 500, lambda r: np.clip(r, 0, 5000) / 5000),
    "mujoco-walker": ("Walker2d", 2, 500, lambda r: np.clip(r, 0, 5000) / 5000),
}
MAMUJOCO = {
    "mamujoco-halfcheetah-2x3": ("HalfCheetah", "2x3"),
    "mamujoco-halfcheetah-6x1": ("HalfCheetah", "6x1"),
    "mamujoco-ant-2x4": ("Ant", "2x4"),
    "mamujoco-ant-2x4d": ("Ant", "2x4d"),
    "mamujoco-ant-4x2": ("Ant", "4x2"),
    "mamujoco-hopper-3x1": ("Hopper", "3x1"),
    "mamujoco-walker-2x3": ("Walker2d", "2x3"),
    "mamujoco-reacher-2x1": ("Reacher", "2x1"),
    "mamujoco-pusher-3p": ("Pusher", "3p"),
    "mamujoco-swimmer-2x1": ("Swimmer", "2x1"),
    "mamujoco-swimmer-10x2": ("ManySegmentSwimmer", "10x2"),
    "mamujoco-humanoid-9-8": ("Humanoid", "9|8"),
    "mamujoco-humanoidstandup-9-8": ("HumanoidStandup", "9|8"),
    # Gymnasium-Robotics has no names for these, so it is given each agent's actuators.
    "mamujoco-halfcheetah-3x2": ("HalfCheetah", [[0, 1], [2, 3], [4, 5]]),
    "mamujoco-ant-8x1": ("Ant", [[2], [3], [4], [5], [6], [7], [0], [1]]),
    "mamujoco-walker-6x1": ("Walker2d", [[2], [1], [0], [5], [4], [3]]),
    "mamujoco-humanoid-17x1": ("Humanoid", [[i] for i in range(17)]),
}


@functools.cache
def task(id, engine="c", **options):
    return envs.make(id, engine=engine, **options)


def gymnasium_v4(name):
    if name == "Pusher":  # v4's code on v5's model
        load = MujocoEnv.__init__
        with (
            mock.patch.object(mujoco, "__version__", "2"),
            mock.patch.object(
                MujocoEnv,
                "__init__",
                lambda self, _, *args, **kwargs: load(self, "pusher_v5.xml", *args, **kwargs),
            ),
        ):
            return PusherEnv()
    options = {"terminate_when_unhealthy": False} if name in ("Ant", "Hopper", "Walker2d") else {}
    with warnings.catch_warnings(action="ignore"):
        return gymnasium.make(f"{name}-v4", **options).unwrapped


def _start(robot, amend):
    qpos, qvel = robot.data.qpos.copy(), robot.data.qvel.copy()
    if amend:
        amend(qpos, qvel)
        robot.set_state(qpos, qvel)
    return qpos, qvel


def newt_episode(id, actions, *, seed, amend=None):
    """The start state, and columns from the reset on. `amend(qpos, qvel)` may edit the start."""
    name, repeats, limit, score = NEWT[id]
    env = gymnasium_v4(name)
    env.reset(seed=seed)
    start = _start(env, amend)
    rows, total, fallen = [(env._get_obs(), 0, score(0), False, False)], 0, False
    for step, action in enumerate(actions, 1):
        earned = 0
        for _ in range(repeats):
            obs, reward, terminated, _, _ = env.step(action[0] * env.action_space.high)
            fallen = fallen or terminated or not getattr(env, "is_healthy", True)
            if name == "InvertedPendulum":
                reward = 0 if fallen else reward
            elif name in ("Hopper", "Walker2d"):
                reward = max(0, reward) if env.is_healthy else -1
            earned += reward
        total += earned
        rows.append((obs, earned, score(total), step == limit, fallen))
    return start, _columns(rows, "obs", "reward", "score", "last", "fallen")


def mamujoco(id, **options):
    name, split = MAMUJOCO[id]
    if not isinstance(split, str):
        (nodes,), edges, shared = mamujoco_v1.get_parts_and_edges(name, None)
        by_actuator = {node.act_ids: node for node in nodes}
        parts = [[by_actuator[i] for i in part] for part in split]
        options["agent_factorization"] = {"partition": parts, "edges": edges, "globals": shared}
    # It writes a long swimmer's file into its own package and deletes it, which tests would race.
    with FileLock(Path(tempfile.gettempdir()) / "maqac-mamujoco.lock"):
        env = mamujoco_v1.parallel_env(name, str(split), **options)
    for rings in env.k_dicts:  # Pusher has equal labels, which leaves their order to chance
        for ring in rings.values():
            ring.sort(key=lambda node: (node.label, node.act_ids))
    return env


def mamujoco_episode(id, actions, *, seed, amend=None, **options):
    """Like `newt_episode`. It plays on after a termination, to reach fallen states."""
    env = mamujoco(id, **options)
    agents, robot = env.possible_agents, env.single_agent_env.unwrapped
    env.reset(seed=seed)
    start = _start(robot, amend)

    def padded(obs):
        width = max(map(len, obs.values()))
        return [np.pad(obs[agent], (0, width - len(obs[agent]))) for agent in agents]

    rows = [(padded(env._get_obs()), env.state(), *np.zeros((3, len(agents))))]
    for action in actions:
        spaces = map(env.action_space, agents)
        scaled = [x[: s.shape[0]] * s.high for x, s in zip(action, spaces, strict=True)]
        obs, *rest, _ = env.step(dict(zip(agents, scaled, strict=True)))
        rows.append((padded(obs), env.state(), *([part[a] for a in agents] for part in rest)))
    return start, _columns(rows, "obs", "state", "reward", "terminated", "out_of_time")


def _columns(rows, *names):
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def our_episode(env, start, actions):
    state, first = env.reset_to(*start)
    _, rest = jax.lax.scan(lambda state, action: env.step(KEY, state, action), state, actions)
    return jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, rest)


@functools.cache
def _player(env):
    return jax.jit(lambda *carry: jax.lax.scan(functools.partial(env.step, KEY), *carry)[1])


def our_exact_episode(env, start, actions):
    """On the C engine, with all 64 bits of `start`, as NumPy arrays."""
    state, first = env.reset_to(*start)
    rest = _player(env)(state, actions)
    return jax.tree.map(lambda x, xs: np.concatenate([np.asarray(x)[None], xs]), first, rest)


def random_actions(env, seed, steps):
    shape = (steps, env.spec.num_agents, env.spec.action_size)
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def assert_float32_equal(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=2e-6)

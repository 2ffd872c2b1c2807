"""Envs, adapters, policies and results can be copied, and sent to another process."""

import copy
import pickle
from pathlib import Path

import chex
import jax
import mujoco
import numpy as np
import pytest

import maqac
from maqac import envs, rollout
from maqac.learners import ALGORITHMS
from maqac.networks import ContinuousMAQAC
from maqac.training.state import smallest_state
from maqac_envs.rendering import find_robot
from tests.opengl import require_gl
from tests.probes import Probe, Recall, small, small_trainer

KEY = jax.random.key(0)


def copied(x):
    return pickle.loads(pickle.dumps(copy.deepcopy(x)))


def advance(env):
    """A step with actions from the env's own spaces, whose generators are copied with it."""
    if hasattr(env, "agents"):
        return env.step({name: env.action_space(name).sample() for name in env.agents})
    return env.step(env.action_space.sample())


def play(env):
    return [advance(env) for _ in range(3)], env.state(), env.reset()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("adapt", "id", "options"),
    [
        (envs.to_pettingzoo, "mamujoco-reacher-2x1", {"engine": "c"}),
        (envs.to_gymnasium, "mujoco-ant", {"engine": "c", "obs": "rgb", "render_size": 16}),
        slow(envs.to_gymnasium, "mujoco-inverted-pendulum", {"engine": "mjx"}),
        slow(envs.to_pettingzoo, "smax-3m", {"simulator": "maqac"}),
        slow(envs.to_gymnasium, "smax-3m", {"simulator": "jaxmarl"}),
        slow(envs.to_pettingzoo, "mpe-simple-spread", {}),
        slow(envs.to_pettingzoo, "traffic", {}),
    ],
)
def test_a_copy_made_in_mid_episode_continues_like_the_original(adapt, id, options):
    if "obs" in options:
        require_gl()
    env = adapt(envs.make(id, **options))
    env.reset(seed=1)
    for name in getattr(env, "possible_agents", ()):
        env.action_space(name).seed(2)
    advance(env)
    twin = copied(env)
    np.testing.assert_equal(play(twin), play(env))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("id", "options"),
    [("overcooked-cramped_room", {}), ("mujoco-reacher", {"engine": "warp", "max_contacts": 7})],
)
def test_a_copy_of_an_env_is_the_same_program(id, options):
    def program(env):
        return str(jax.make_jaxpr(env.reset)(KEY))

    if "engine" in options:
        pytest.importorskip("warp")
    env = envs.make(id, **options)
    twin = copied(env)
    assert (twin.spec, twin.options) == (env.spec, env.options)
    if "engine" in options:
        assert find_robot(twin)._physics.buffers == find_robot(env)._physics.buffers
    else:
        assert program(twin) == program(env)


def test_a_copy_of_a_robot_has_one_model_of_its_own():
    robot = find_robot(envs.make("mujoco-reacher", engine="c"))
    twin = copied(robot)
    assert twin.model is twin._physics.model is not robot.model


@pytest.mark.parametrize("engine", ["c", slow("mjx")])
def test_a_copy_of_an_open_loop_rollout_gives_the_same_states(engine):
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><joint name="j"/><geom size="1"/></body></worldbody>'
        '<actuator><motor joint="j"/></actuator></mujoco>'
    )
    state = np.zeros((1, mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_FULLPHYSICS)))
    controls = np.ones((1, 3, model.nu))
    with rollout.Rollout(model, engine=engine) as roller:
        expected = roller.rollout(state, controls)
        chex.assert_trees_all_equal(copied(roller).rollout(state, controls), expected)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_learners_policy_is_copied_whole(name):
    env, kind = envs.make("smax-3m", simulator="maqac"), ALGORITHMS[name]
    if name in ("matd3", "maddpg"):
        env, algorithm = Probe(), kind()
    else:
        algorithm = kind() if name == "bc" else kind(memory="gru", network="entities")
    trainer = small_trainer(env, algorithm, history=1 + (name == "matd3"))
    policy = trainer.policy(smallest_state(trainer))
    twin = copied(policy)
    assert jax.tree.structure(twin) == jax.tree.structure(policy)
    assert jax.tree.leaves(twin) == jax.tree.leaves(policy)


@pytest.mark.parametrize("activation", [jax.nn.relu, jax.nn.silu, jax.numpy.tanh, abs])
def test_a_model_keeps_its_activation(activation):
    model = ContinuousMAQAC(3, 6, 1, "regression", activation=activation)
    assert copied(model).activation is copy.copy(model).activation is activation
    assert copied(model) == model


@pytest.mark.slow
def test_a_result_and_an_env_arrive_in_another_process(python):
    learner = small("mappo", memory="gru", memory_width=8, rollout_steps=8, burn_in=0)
    result = maqac.train(Recall(), learner, steps=200, num_envs=8, eval_episodes=2, progress=False)
    env = envs.to_pettingzoo(envs.make("mamujoco-reacher-2x1"))
    env.reset(seed=0)
    for name in env.agents:
        env.action_space(name).seed(0)
    obs = Recall().reset(KEY)[1].obs
    Path("sent").write_bytes(pickle.dumps((result, obs, env)))
    script = """
import pathlib, pickle, jax
result, obs, env = pickle.loads(pathlib.Path("sent").read_bytes())
acted = result.policy.step(jax.random.key(0), result.policy.initial_memory(), obs)
stepped = env.step({name: env.action_space(name).sample() for name in env.agents})
pathlib.Path("back").write_bytes(pickle.dumps((result.steps, acted, stepped)))
"""
    python("-c", script)
    steps, acted, stepped = pickle.loads(Path("back").read_bytes())
    assert steps == result.steps
    chex.assert_trees_all_equal(acted, result.policy.step(KEY, result.policy.initial_memory(), obs))
    np.testing.assert_equal(stepped, advance(env))

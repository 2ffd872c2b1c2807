"""Exported files, in onnxruntime and in JAX, against the policy that `maqac.load` gives."""

import importlib.util
import json
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import maqac
from maqac import envs
from maqac.cli import main
from maqac.deployment.env_actions import env_actions
from maqac.learners import ALGORITHMS
from maqac.rollout import View
from maqac.runs.config.reading import Config
from maqac_envs.hosted.interface import Interface
from tests.deployment.policies import (
    CHOOSING,
    KEY,
    SMOOTH,
    Counting,
    actions_of,
    episodes,
    observation_of,
    random_policy,
)
from tests.learners.test_images import Spot
from tests.probes import small
from tests.trivial import Trivial

DATA = Path(__file__).parent.parent / "data"
SEEN = {"agent_state", "action_mask", "active"}
PAST = {f"history.{name}" for name in ("agent_state", "action", "active", "step")}
SPARSE = {"obs": View(shift=[-3, 0]), "paid": View("rewards", shift="-2:-1")}
BLIND = {"did": View("actions", shift=-1)}


def opened(path):
    """The file's inputs, as shapes and dtypes, and a function from a dict to a dict."""
    if Path(path).suffix == ".stablehlo":
        exported = jax.export.deserialize(bytearray(Path(path).read_bytes()))
        avals = jax.tree.unflatten(exported.in_tree, exported.in_avals)[1]
        call = jax.jit(exported.call)
        return {k: (x.shape[1:], x.dtype) for k, x in avals.items()}, lambda x: call(**x)
    session = onnxruntime.InferenceSession(path)
    names = [x.name for x in session.get_outputs()]
    assert {x.shape[0] for x in session.get_inputs()} == {"batch"}
    kinds = {x.name: x.type[len("tensor(") : -1] for x in session.get_inputs()}
    inputs = {
        x.name: (x.shape[1:], "float32" if kinds[x.name] == "float" else kinds[x.name])
        for x in session.get_inputs()
    }
    return inputs, lambda given: dict(zip(names, session.run(names, given), strict=True))


def assert_plays_like(path, policy, like):
    """Returns the names of the file's inputs."""
    (inputs, call), timesteps = opened(path), episodes(like)
    expected = np.asarray(actions_of(policy, timesteps))
    assert len(np.unique(expected)) > 1
    given = jax.tree.leaves_with_path(vars(timesteps.obs) | {"reward": timesteps.reward})
    given = {jax.tree_util.keystr(k, simple=True, separator="."): x for k, x in given}
    for count in (expected.shape[1], 1):
        kept = {k: np.zeros((count, *x[0]), x[1]) for k, x in inputs.items() if k not in given}
        for step, actions in enumerate(expected[:, :count]):
            outputs = call({k: x[step, :count] for k, x in given.items() if k in inputs} | kept)
            kept = {name: outputs[f"next_{name}"] for name in kept}
            assert outputs["action"].dtype == actions.dtype
            np.testing.assert_allclose(outputs["action"], actions, atol=1e-5, rtol=0)
    return set(inputs)


def assert_exports(suffix, env, algorithm, **options):
    maqac.save(random_policy(env, algorithm, **options), "policy.npz")
    policy = maqac.load("policy.npz")
    maqac.export(policy.replace(explore=True), f"policy.{suffix}")
    return assert_plays_like(f"policy.{suffix}", policy, observation_of(env))


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_learner(name):
    env = CHOOSING if name in ("vdn", "qmix", "ippo", "isac") else SMOOTH
    data = {}
    if name in ("bc", "gail"):
        collect = maqac.rollout.collect
        rows = jax.eval_shape(lambda: collect(KEY, env, lambda k, o: 0.0 * o.action_mask, steps=9))
        data["data"] = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), rows)
    assert assert_exports("onnx", env, small(name), **data) == SEEN


NETWORKS = {
    "own actors": (SMOOTH, small(share_actor=False, actor_average=5), {}, SEEN),
    "bfloat16": (CHOOSING, small(precision="bfloat16", agent_id=False), {}, SEEN),
    "raw": (SMOOTH, small("matd3"), {"normalize_observations": False}, SEEN),
    "entities": (CHOOSING, maqac.VDN(network="entities", entity_width=4), {}, SEEN),
    "gru": (SMOOTH, small("mappo", memory="gru"), {}, SEEN | {"memory"}),
    "own entity grus": (
        CHOOSING,
        small("qmix", memory="gru", network="entities", entity_width=4, share_actor=False),
        {},
        SEEN | {"memory"},
    ),
    "history": (CHOOSING, small(), {"history": 3}, SEEN | PAST),
    "history and gru": (SMOOTH, small(memory="gru"), {"history": 2}, SEEN | PAST | {"memory"}),
    "rewards": (
        SMOOTH,
        small(),
        {"views": SPARSE},
        SEEN | PAST - {"history.action"} | {"reward", "history.reward"},
    ),
    "present view": (SMOOTH, small(), {"views": {"obs": View()}}, SEEN),
    "blind": (
        SMOOTH,
        small(),
        {"views": BLIND},
        (SEEN | PAST) - {"agent_state", "history.agent_state"},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_network(name):
    env, algorithm, options, inputs = NETWORKS[name]
    assert assert_exports("onnx", env, algorithm, **options) == inputs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "history"),
    [
        ({}, 1),
        ({"share_actor": False}, 2),
        ({"encoder_width": 0}, 1),
        ({"memory": "gru"}, 1),
        ({"encoder_kind": "patches"}, 2),
    ],
)
def test_images(settings, history):
    inputs = assert_exports("onnx", Spot(), small(**settings), history=history)
    assert {"agent_state.rgb", "agent_state.state"} < inputs


@pytest.mark.slow
@pytest.mark.parametrize("name", ["entities", "history and gru"])
def test_stablehlo(name):
    env, algorithm, options, inputs = NETWORKS[name]
    assert assert_exports("stablehlo", env, algorithm, **options) == inputs


@pytest.mark.slow
@pytest.mark.parametrize("path", ["policy.onnx", "policy.stablehlo"])
def test_a_learner_of_ones_own_with_a_central_actor_and_a_memory_that_is_not_blank(path):
    policy = random_policy(SMOOTH, Counting(), history=2)
    with pytest.raises(ValueError, match="pass that env as env="):
        maqac.export(policy, path)
    maqac.export(policy, path, env=SMOOTH)
    inputs = assert_plays_like(path, policy, observation_of(SMOOTH))
    assert {"global_state", "history.global_state", "memory.left", "started"} < inputs
    assert "agent_state" not in inputs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "cell"), [("run_v1", None), ("run_v2/sweep", 1), ("run_v5/run", None)]
)
def test_the_command_exports_what_load_opens(run, cell, capsys):
    flags = [] if cell is None else ["--cell", str(cell)]
    assert main(["export", str(DATA / run), "--out", "out/policy.onnx", *flags]) == 0
    assert "  agent_state: float32[batch, " in capsys.readouterr().out
    like = Config.read(DATA / run).observation
    assert_plays_like("out/policy.onnx", maqac.load(DATA / run, cell=cell), like)
    assert [path.name for path in Path("out").iterdir()] == ["policy.onnx"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing", "missing does not exist"),
        ("{}/run_v1 --out policy.pt", "must end in .onnx or .stablehlo"),
        ("{}/run_v1 --out taken.onnx", "already exists"),
        ("{}/run_v2/sweep --out policy.onnx", "pick one with --cell"),
        ("taken.onnx --out policy.onnx", "not a run folder, nor a policy"),
    ],
)
def test_the_command_names_a_mistake(words, message, capsys):
    Path("taken.onnx").write_text("mine")
    assert main(["export", *(word.format(DATA) for word in words.split())]) == 2
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_a_missing_converter_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "flax.nnx", None)
    assert main(["export", str(DATA / "run_v1"), "--out", "policy.onnx"]) == 2
    assert "jax2onnx needs flax.nnx" in capsys.readouterr().err
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda x: None if x == "jax2onnx" else find(x))
    assert main(["export", str(DATA / "run_v1"), "--out", "policy.onnx"]) == 2
    assert 'pip install "maqac[onnx]"' in capsys.readouterr().err


@pytest.mark.slow
def test_what_the_converter_cannot_do_is_refused(monkeypatch):
    class Calling(Trivial):
        def act(self, key, state, obs, *, explore=False):
            x = obs.agent_state[:, :6]
            return jax.pure_callback(np.tanh, x, x, vmap_method="expand_dims")

    with pytest.raises(ValueError, match="jax2onnx cannot convert this policy"):
        maqac.export(random_policy(SMOOTH, Calling()), "policy.onnx", env=SMOOTH)

    import jax2onnx

    convert = jax2onnx.to_onnx

    def faulty(function, *inputs, **options):
        return convert(lambda *xs: [-x for x in function(*xs)], *inputs, **options)

    monkeypatch.setattr(jax2onnx, "to_onnx", faulty)
    with pytest.raises(ValueError, match="gets this policy's action wrong"):
        maqac.export(random_policy(SMOOTH, small()), "policy.onnx")
    assert not list(Path().iterdir())


SPACES = {
    "bounded": spaces.Box(np.float32([[-2, 0.1], [3, 7]]), np.float32([[2, 0.7], [3, 9]])),
    "open": spaces.Box(np.float32([-np.inf, 1, -np.inf, 0]), np.float32([np.inf, np.inf, 4, 1])),
    "whole": spaces.Box(0, 10, (2,), np.int64),
    "half": spaces.Box(-0.1, 0.3, (2,), np.float16),
    "double": spaces.Box(-0.1, 0.3, (3,), np.float64),
    "bytes": spaces.Box(0, 255, (1,), np.uint8),
    "choice": spaces.Discrete(4, start=-1),
    "choices": spaces.MultiDiscrete([[2, 3]], start=[[5, 0]]),
    "bits": spaces.MultiBinary(3),
}


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
def test_env_actions_are_those_that_the_env_got_in_training(space):
    interface = Interface.of_gymnasium(spaces.Box(0, 1), space)
    size = interface.spec().action_size
    if interface.spec().discrete:
        actions = np.arange(size, dtype=np.int32)[:, None]
    else:
        actions = np.float32([-1, -0.93, -0.25, 0, 0.61, 1])[:, None, None].repeat(size, 2)
    found = jax.jit(jax.vmap(lambda x: env_actions(interface, x)["env_action"]))(actions)
    for action, answer in zip(actions, np.asarray(found), strict=True):
        np.testing.assert_allclose(answer, interface.to_env_action(action, [True]), 1e-5, 1e-6)
        assert space.contains(answer)


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        ("open", "whole"),
        ("half", "bytes"),
        ("double", "open"),
        ("choice", "choices"),
        ("bits", "choice"),
    ],
)
def test_each_agent_has_an_output_in_its_own_space(names):
    own = spaces.Tuple(SPACES[name] for name in names)
    interface = Interface.of_gymnasium(spaces.Tuple([spaces.Box(0, 1, (13,))] * 2), own)
    spec = interface.spec()
    env = type(SMOOTH)(agents=2, actions=spec.action_size, discrete=spec.discrete)
    maqac.export(random_policy(env, small()).replace(interface=interface), "policy.onnx")
    obs = jax.tree.map(lambda x: x[0], episodes(observation_of(env)).obs)
    outputs = opened("policy.onnx")[1]({name: getattr(obs, name) for name in SEEN})
    for row, expected in enumerate(interface.to_env_actions(outputs["action"])):
        for agent, action in enumerate(expected):
            np.testing.assert_allclose(outputs[f"env_action.{agent}"][row], action, 1e-4, 1e-5)
            assert own[agent].contains(outputs[f"env_action.{agent}"][row])
    stored = onnxruntime.InferenceSession("policy.onnx").get_modelmeta().custom_metadata_map
    assert Interface.from_json(json.loads(stored["maqac"])["interface"]) == interface


PLAYER = """
import json, sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "maqac", "maqac_envs"]))  # none can be imported
import gymnasium, numpy as np, onnxruntime

session, env = onnxruntime.InferenceSession("policy.onnx"), gymnasium.make(sys.argv[1])
shapes = {x.name: (1, *x.shape[1:]) for x in session.get_inputs()}
inputs = {name: np.ones(shapes[name], bool) for name in ("action_mask", "active")}
inputs["memory"] = np.zeros(shapes["memory"], np.float32)
obs, rewards, over = env.reset(seed=3)[0], [], False
while not over:
    inputs["agent_state"] = obs[None, None]
    action, inputs["memory"] = session.run(["env_action", "next_memory"], inputs)
    assert env.action_space.contains(action[0])
    obs, reward, terminated, truncated, _ = env.step(action[0])
    rewards.append([float(reward), *obs.tolist()])
    over = terminated or truncated
json.dump(rewards, open("episode.json", "w"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_a_process_without_jax_plays_a_whole_episode(name, python):
    hosted = envs.from_gymnasium(lambda: gymnasium.make(name), workers=0)
    policy = random_policy(hosted, small(memory="gru"))
    maqac.export(policy, "policy.onnx")
    python("-c", PLAYER, name)
    env, act = gymnasium.make(name), policy.controller()
    obs, steps, over = env.reset(seed=3)[0], [], False
    while not over:
        obs, reward, terminated, truncated, _ = env.step(act(obs))
        steps.append([reward, *obs])
        over = terminated or truncated
    np.testing.assert_allclose(json.loads(Path("episode.json").read_text()), steps, atol=0.01)


def test_a_batch_of_policies_is_refused():
    policies = jax.tree.map(lambda x: jnp.zeros((2, *np.shape(x))), random_policy(SMOOTH, small()))
    for write, path in [(maqac.export, "policy.onnx"), (maqac.save, "policy.npz")]:
        with pytest.raises(ValueError, match="batch of policies"):
            write(policies, path)
        with pytest.raises(ValueError, match="must be a Policy"):
            write("run", path)

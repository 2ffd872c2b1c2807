"""Unlike things have unlike fingerprints, and alike things have the same one in any process."""

import argparse
import functools
import json
import shutil
import time
from pathlib import Path

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
import pytest

import maqac
from maqac import envs, rollout
from maqac.runs import sources
from maqac.runs.config import reruns, resuming
from maqac.runs.config.description import describe
from maqac.runs.config.setup import read_setup
from maqac.runs.plan import make_plan
from maqac_envs.fingerprints import fingerprint
from tests.envs.traffic.handmade import drive
from tests.envs.traffic.handmade import recording as track
from tests.probes import Matching
from tests.trivial import Trivial

ARM = """<mujoco><worldbody><body><joint name="j"/><geom size="{}" pos=".2 0 0"/></body></worldbody>
<actuator><motor joint="j"/></actuator></mujoco>"""
KEY = jax.random.key(0)


class Arm(envs.Robot):
    def observe(self, physics):
        return physics.qpos

    def reward(self, before, ctrl, after):
        return ctrl[0]


class Forgetful(envs.Wrapper):
    def __init__(self, gain):
        super().__init__(Matching())
        self._twice = 2 * gain


class Stamped(envs.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.created = time.perf_counter_ns()


class Optimized(Trivial):
    rule: optax.GradientTransformation = optax.adam(1e-3)


def reading_a_global(x):
    return eval("lambda: abs(PAY)", {"PAY": x})


def from_options(x, **others):
    options = argparse.Namespace(pay=x, **others)
    return lambda: abs(options.pay)


def class_with(x):
    class Paid(Matching):
        def reward(self, state, action):
            return x * action

    return Paid()


def module_with(x):
    class Scaled(nn.Module):
        @nn.compact
        def __call__(self, inputs):
            return x * inputs

    return Scaled()


def changed_afterwards(x):
    env = Forgetful(1)
    env.bonus = x
    return env


def in_a_file(x):
    Path("arm.xml").write_text(ARM.format(x / 10))
    return "arm.xml"


MAKERS = {
    "closure": lambda x: lambda: abs(x),
    "default": lambda x: lambda pay=x: pay,
    "keyword default": lambda x: lambda *, pay=x: pay,
    "constant": lambda x: eval(f"lambda: abs({x})"),
    "keyword": lambda x: eval(f"lambda: dict({'ab'[x - 1]}=1)"),
    "operator": lambda x: eval(f"lambda a: a {'+-'[x - 1]} 1"),
    "nested": lambda x: lambda: lambda: x,
    "global": reading_a_global,
    "attribute": from_options,
    "partial": lambda x: functools.partial(max, default=x),
    "jitted": lambda x: jax.jit(lambda a: a * x),
    "method": lambda x: Forgetful(x).reset,
    "adam": lambda x: optax.adam(10.0**-x),
    "chain": lambda x: optax.chain(optax.clip_by_global_norm(x), optax.adamw(1e-3)),
    "schedule": lambda x: optax.sgd(optax.linear_schedule(1.0, 0.0, 100 * x)),
    "initializer": lambda x: nn.Dense(3, kernel_init=nn.initializers.orthogonal(x)),
    "activation": lambda x: (nn.relu, nn.tanh)[x - 1],
    "module": module_with,
    "class": class_with,
    "forgotten argument": Forgetful,
    "changed afterwards": changed_afterwards,
    "array": lambda x: np.full(3, x),
    "set": lambda x: {"a", "b", x},
    "file": in_a_file,
    "model": lambda x: mujoco.MjModel.from_xml_string(ARM.format(x / 10)),
    "robot": lambda x: Arm(in_a_file(x), engine="c"),
    "task": lambda x: envs.Wrapper(envs.make("mamujoco-reacher-2x1", agent_obsk=x - 1)),
    "outside env": lambda x: gymnasium.make("Pendulum-v1", g=x),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_fingerprint_follows_what_a_value_is_made_of(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))


def test_a_fingerprint_ignores_clocks_seeds_logs_and_options_that_are_not_read():
    def logging(log, seed):
        return lambda: log.append(seed)

    def caching(cache, calls):
        def make(name):
            calls[0] += 1
            if name not in cache:
                cache[name] = Matching()
            return cache[name]

        return make

    assert fingerprint(caching({}, [0])) == fingerprint(caching({"a": Matching()}, [3]))
    assert fingerprint(Stamped(Matching())) == fingerprint(Stamped(Matching()))
    assert fingerprint(from_options(1, out="a")) == fingerprint(from_options(1, out="b"))
    assert fingerprint(logging([], 0)) == fingerprint(logging([0], 1))


def test_values_that_hold_themselves_or_are_very_deep_have_a_fingerprint():
    loop, deep = [1], []
    loop.append(loop)
    for _ in range(100_000):
        deep = [deep]
    assert len({fingerprint(loop), fingerprint(deep), fingerprint([1])}) == 3


def test_another_process_in_another_folder_finds_the_same_fingerprints(python, monkeypatch):
    found = {name: fingerprint(make(1)) for name, make in MAKERS.items()}
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    program = (
        f"from {__name__} import *\n"
        "found = {name: fingerprint(make(1)) for name, make in MAKERS.items()}\n"
        "Path('found.json').write_text(json.dumps(found))"
    )
    python("-c", program, PYTHONHASHSEED="7")
    assert json.loads(Path("found.json").read_text()) == found


def write(folder, env=None, algorithm=Trivial, **arguments):
    Path(folder).mkdir()
    plan = make_plan(env or Matching(), algorithm, steps=10_000, **{"overrides": {}} | arguments)
    Path(folder, "config.json").write_bytes(describe(plan))
    setup = read_setup(Path(folder))
    return setup.env_identity, setup.method_identity


def resume(folder, env=None, algorithm=Trivial, changed_code=False, **arguments):
    given = {"env": env or Matching(), "algorithm": algorithm, "overrides": {}} | arguments
    return resuming.resumed(Path(folder), None, given, changed_code=changed_code)


def recording(action):
    return rollout.collect(KEY, Matching(), lambda key, obs: jnp.full((2, 1), action), steps=6)


def pendulum(scale, workers=0):
    def make():
        return gymnasium.wrappers.TransformReward(
            gymnasium.make("Pendulum-v1"), lambda r: r * scale
        )

    return envs.from_gymnasium(make, workers=workers)


RUNS = {
    "env": lambda x: {"env": Forgetful(x)},
    "wrapper in a factory": lambda x: {"env": pendulum(x)},
    "model file": lambda x: {"env": envs.TimeLimit(Arm(in_a_file(x), engine="c"), 5)},
    "optimiser": lambda x: {"algorithm": Optimized(rule=optax.adam(10.0**-x))},
    "data": lambda x: {"algorithm": "bc", "data": recording(x / 4)},
}


@pytest.mark.parametrize("arguments", RUNS.values(), ids=RUNS)
def test_unlike_runs_are_told_apart_and_not_resumed_as_one(arguments):
    assert write("a", **arguments(1)) == write("b", **arguments(1), seed=1)
    assert write("c", **arguments(2)) != write("d", **arguments(1))
    assert resume("a", **arguments(1)).steps == 10_000
    with pytest.raises(ValueError, match="changed since it was trained"):
        resume("a", **arguments(2))


def test_the_number_of_workers_is_no_part_of_an_env():
    assert write("a", pendulum(1, workers=0)) == write("b", pendulum(1, workers=1))


def test_changed_code_excuses_code_and_no_data():
    write("run", Forgetful(1))
    assert resume("run", Forgetful(2), changed_code=True).trainer.env._twice == 4
    write("clone", **RUNS["data"](1))
    with pytest.raises(ValueError, match="its data changed"):
        resume("clone", **RUNS["data"](2), changed_code=True)


BRITTLE = """
import gymnasium

class Brittle(gymnasium.Wrapper):
    calls = 0

    def step(self, action):
        self.calls += 1
        assert self.calls < LIMIT
        return super().step(action)

def make():
    return maqac.envs.from_gymnasium(lambda: Brittle(gymnasium.make("Pendulum-v1")), time_limit=5)
"""


def test_a_run_whose_env_failed_goes_on_once_the_env_is_mended(capsys):
    def train(limit, **options):
        exec(BRITTLE, code := {"__name__": "__main__", "maqac": maqac, "LIMIT": limit})
        tiny = {"num_envs": 2, "warmup_steps": 8, "batch_size": 4, "eval_episodes": 2}
        return maqac.train(code["make"](), Trivial, out="run", resume=True, **tiny, **options)

    with pytest.raises(envs.HostEnvError):
        train(20, steps=80)
    assert "--changed-code" in capsys.readouterr().out
    with pytest.raises(ValueError, match="--changed-code"):
        train(1000)
    assert train(1000, changed_code=True).steps == 80
    assert train(1000).steps == 80  # for the run has recorded the new code
    with pytest.raises(ValueError, match="changed_code goes with resume"):
        maqac.train(changed_code=True)


def test_a_rerun_does_not_put_a_default_in_place_of_what_it_could_not_store():
    write("run", algorithm=Optimized(rule=optax.adam(1e-4)))
    with pytest.raises(ValueError, match="a value of your own for rule"):
        reruns.repeated(Path("run"), {"env": Matching(), "algorithm": Optimized, "overrides": {}})


def test_data_and_a_first_policy_are_known_by_their_contents_when_a_run_is_resumed(trivial):
    def train(out, **options):
        return maqac.train(Matching(), trivial, out=out, resume=True, progress=False, **options)

    tiny = {"num_envs": 2, "warmup_steps": 8, "batch_size": 4, "replay_size": 64, "steps": 20}
    for name, action in [("data", 0.0), ("other", 0.5)]:
        rollout.save_dataset(name, Matching(), recording(action))
    maqac.register(trivial, Trivial)
    policy = train("run", data="data", eval_episodes=2, **tiny).policy
    shutil.move("data", "moved")
    assert train("run", data="moved").steps == train("run", data="data").steps == 20
    shutil.move("other", "data")
    with pytest.raises(ValueError, match="its data changed"):
        train("run", data="data")

    other = policy.replace(learner={"action": policy.learner["action"] + 1})
    plan = make_plan(Matching(), trivial, overrides={})
    found = [sources.fingerprints(None, x, plan.trainer.algorithm) for x in (policy, "run", other)]
    assert found[0] == found[1] != found[2]


def test_recordings_are_known_by_their_contents_wherever_they_lie():
    def on(name, speed):
        rollout.generate_expert_data([track(drive(1, 1, [speed] * 60))], out=name)
        return envs.make("traffic", recordings=name)

    first = write("first", on("a", 5))
    assert write("moved", envs.make("traffic", recordings=str(shutil.copytree("a", "b")))) == first
    assert resume("first", envs.make("traffic", recordings="b")).steps == 10_000
    shutil.rmtree("a")
    with pytest.raises(ValueError, match="its recordings changed since it was trained"):
        resume("first", on("a", 6))


def test_held_out_cannot_be_edited_into_what_the_run_trains_on():
    for name, speed in [("a", 5), ("b", 6)]:
        rollout.generate_expert_data([track(drive(1, 1, [speed] * 60))], out=name)
    write("run", env := envs.make("traffic", recordings="a"), held_out="b")
    assert resume("run", env).held_out
    config = json.loads(Path("run/config.json").read_text())
    Path("run/config.json").write_text(
        json.dumps(config | {"held_out": [str(Path("a").resolve())]})
    )
    with pytest.raises(ValueError, match="also trained on"):
        resume("run", env)

"""Stored rows, and the ways in which they are cut and joined."""

import json
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import maqac
from maqac import envs, rollout
from maqac_rollout import streams
from tests.probes import Clock, Probe, Recall, Uneven

KEY = jax.random.key(0)


class Nested(Uneven):
    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        seen = timestep.obs.agent_state
        nested = {"z": seen, "a": (seen[:, :1], (seen > 0).astype(np.uint8))}
        return timestep.replace(obs=timestep.obs.replace(agent_state=nested), metrics={"x": 1.0})


class Own(Clock):
    """Has no state that depends on the number of agents."""

    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        return timestep.replace(obs=timestep.obs.replace(global_state=timestep.obs.agent_state))


def record(env, steps=9, num_envs=2):
    def policy(key, obs):
        return envs.random_action(key, env.spec, obs)

    return jax.device_get(rollout.collect(KEY, env, policy, steps=steps, num_envs=num_envs))


def transitions(rows):
    """By a plain loop: each action with the observations around it."""
    seen, last = rows.timestep.obs.agent_state, rows.timestep.last
    return {
        (rows.action[e, t].tobytes(), seen[e, t].tobytes(), seen[e, t + 1].tobytes())
        for e, t in np.ndindex(last.shape[0], last.shape[1] - 1)
        if not last[e, t]
    }


@pytest.fixture(scope="module")
def recorded():
    return record(Uneven(), steps=30, num_envs=4)


def test_entries_come_back_in_order_with_each_stream_closed():
    env = Nested()
    rows = record(env)
    paths = [rollout.save_dataset("data", env, rows) for _ in range(2)]
    assert [path.name for path in paths] == ["rows_000.npz", "rows_001.npz"]
    loaded = streams.require_fit(rollout.load_dataset("data"), env)
    last = rows.timestep.last.copy()
    last[:, -1] = True
    expected = rows.replace(timestep=rows.timestep.replace(last=last, metrics={}))
    expected = jax.tree.map(lambda x: np.concatenate([*x, *x])[None], expected)
    chex.assert_trees_all_equal(loaded, expected)
    chex.assert_trees_all_equal_dtypes(loaded, expected)
    with np.load(paths[0], allow_pickle=False) as plain:
        assert json.loads(str(plain["meta"]))["format_version"] == 1
        np.testing.assert_array_equal(plain["action"], rows.action)


@settings(max_examples=60)
@given(st.integers(1, 4), st.integers(0, 10), st.integers(11, 30), st.integers(1, 40))
def test_dividing_invents_no_transition_and_loses_one_a_cut(recorded, count, start, stop, parts):
    rows = jax.tree.map(lambda x: x[:count, start:stop], recorded)
    divided = streams.divided(rows, parts)
    assert transitions(divided) <= transitions(rows)
    assert len(transitions(rows) - transitions(divided)) < parts
    step, last = divided.timestep.step, divided.timestep.last
    assert last[:, -1].all()
    assert (step[:, 0] == 0).all()
    np.testing.assert_array_equal(step[:, 1:], np.where(last[:, :-1], 0, step[:, :-1] + 1))


def test_entries_with_fewer_agents_are_padded_with_inactive_ones():
    for agents in (2, 3):
        rollout.save_dataset("data", Own(agents), record(Own(agents), num_envs=1))
    rows = streams.require_fit(rollout.load_dataset("data"), Own(4))
    assert rows.timestep.obs.active[0].sum(axis=1).tolist() == [2] * 9 + [3] * 9
    assert not rows.timestep.obs.global_state[0, :9, 2:].any()


def test_an_entry_is_never_replaced(recorded):
    before = rollout.save_dataset("data", Uneven(), recorded, name="mine").read_bytes()
    with pytest.raises(ValueError, match=r"mine\.npz already exists"):
        rollout.save_dataset("data", Uneven(), record(Uneven()), name="mine")
    assert [path.read_bytes() for path in Path("data").iterdir()] == [before]


def test_mistakes_in_saving_are_named(recorded):
    one_env = jax.tree.map(lambda x: x[0], recorded)
    for arguments, options, message in [
        ((Probe(), recorded), {}, r"data has observations \[2, 2\].*env has observations \[2, 1\]"),
        ((Uneven(), one_env), {}, r"rows \[envs, steps"),
        ((recorded, Uneven()), {}, "env must be an Env"),
        ((Uneven(), recorded), {"name": "../up"}, "plain file name"),
    ]:
        with pytest.raises(ValueError, match=message):
            rollout.save_dataset("data", *arguments, **options)
    assert not Path("data").exists()


def changed(rows, field, change):
    """`rows` with `change` applied to a copy of the array at the dotted path `field`."""
    name, _, rest = field.partition(".")
    part = getattr(rows, name)
    return rows.replace(**{name: changed(part, rest, change) if rest else change(part.copy())})


def put(value, at=(1, 0, 1)):
    def change(x):
        x = x.astype(type(value))
        x[at] = value
        return x

    return change


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        (
            "action",
            put(20.0),
            r"\[1, 0, 1, 0\] is 20 \(row 0 of env 1, agent 1\).*\[-1, 1\], as by --clip",
        ),
        ("action", put(np.nan), r".* is nan"),
        ("action", lambda x: x[..., 0], r" has shape \[4, 30, 2\].* = \[4, 30, 2, 1\]"),
        ("action", lambda x: x.tolist(), " must be an array of numbers, not list"),
        ("timestep.reward", put(-np.inf, (1, 1, 1)), r"\[1, 1, 1\] is -inf"),
        ("timestep.reward", lambda x: x[..., 0], r" has shape \[4, 30\].*\[envs, steps, agents\]"),
        ("timestep.terminated", lambda x: x[..., :1], " has shape"),
        ("timestep.step", lambda x: x[:, 1:], r" has shape \[4, 29\]"),
        ("timestep.obs.active", lambda x: x[..., 0], " has shape"),
        ("timestep.obs.action_mask", lambda x: x[..., 0], " has shape"),
        ("timestep.obs.agent_state", put(1e300), r".* is 1e\+300.*float32 \(2 of its values"),
        ("timestep.obs.agent_state", lambda x: x[:, :, :1], " has shape"),
        ("timestep.obs.global_state", put(np.nan, (3, 7, 0, 2)), r"\[3, 7, 0, 2\] is nan"),
        ("timestep.obs.global_state", lambda x: x[:, :, 0], " has shape"),
    ],
)
def test_wrong_rows_are_refused_by_field_and_place(recorded, field, change, message):
    rows = changed(recorded, field, change)
    with pytest.raises(ValueError, match=f"^in the data, {field}{message}"):
        rollout.save_dataset("data", Uneven(), rows)
    with pytest.raises(ValueError, match=f"^in the data, {field}{message}"):
        maqac.Trainer(Uneven(), maqac.BC(), data=rows).init(KEY)
    assert not Path("data").exists()


@pytest.mark.parametrize("choice", [-1, 2])
def test_a_choice_that_does_not_exist_is_refused(choice):
    with pytest.raises(ValueError, match=rf"action\[1, 0, 1\] is {choice} .* from 0 to 1$"):
        rollout.save_dataset("data", Recall(), changed(record(Recall()), "action", put(choice)))


def test_what_does_not_count_is_free_and_other_dtypes_are_converted(recorded):
    rows = changed(recorded, "timestep.obs.active", put(0))
    for field in ("action", "timestep.reward", "timestep.obs.agent_state"):
        rows = changed(rows, field, put(np.nan))
    rows = changed(rows, "action", put(20.0, recorded.timestep.last))
    rollout.save_dataset("data", Uneven(), changed(rows, "timestep.last", np.float64))
    chex.assert_trees_all_equal_dtypes(rollout.load_dataset("data"), recorded)


def test_a_dataset_with_wrong_values_loads_but_starts_no_run(recorded):
    rewrite(rollout.save_dataset("data", Uneven(), recorded), action=put(3.0)(recorded.action))
    assert rollout.load_dataset("data").action[0, 30, 1, 0] == 3
    with pytest.raises(ValueError, match=r"the dataset data, action\[0, 30, 1, 0\] is 3 "):
        maqac.train(Uneven(), "bc", data="data", out="run")
    assert not Path("run").exists()


def rewrite(path, **changes):
    with np.load(path) as old:
        arrays = {name: old[name] for name in old} | changes
    np.savez(path, **{name: x for name, x in arrays.items() if x is not None})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "damaged"),
        (lambda path: rewrite(path, meta='{"format_version": 2}'), "version 2.*upgrade maqac"),
        (lambda path: rewrite(path, meta=None), "not an entry of a maqac dataset"),
        (lambda path: rewrite(path, reward=None), "damaged: it lacks 'reward'"),
        (lambda path: rewrite(path, reward=np.zeros((4, 3, 2))), "columns differ in length"),
        (lambda path: rewrite(path, reward=np.array([{}])), "not a plain array"),  # a pickle
        (lambda path: rewrite(path, reward=np.zeros((4, 30))), r"000.npz, timestep.reward has"),
        (lambda path: path.unlink(), "not a dataset"),
        (lambda path: rollout.save_dataset("data", Probe(), record(Probe())), "different envs"),
    ],
)
def test_a_bad_dataset_is_refused_and_left_alone(recorded, damage, message):
    damage(rollout.save_dataset("data", Uneven(), recorded))
    before = {path: path.read_bytes() for path in Path("data").iterdir()}
    with pytest.raises(ValueError, match=message):
        rollout.load_dataset("data")
    assert {path: path.read_bytes() for path in Path("data").iterdir()} == before

"""`View` and `ViewConnector`, against recorded RLlib output and plain loops."""

import collections
import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac.rollout import View, ViewConnector

CASES = json.loads((Path(__file__).parent.parent / "data" / "views.json").read_text())["cases"]
INITIAL = {"obs": np.zeros(2), "actions": np.int32(0), "rewards": 0.0}
VIEWS = {
    "obs": View(),
    "prev_actions": View("actions", shift=-1),
    "stack": View("obs", shift="-3:0"),
    "next_obs": View("obs", shift=1, used_for_compute_actions=False),
}
CONNECTOR = ViewConnector(VIEWS, initial=INITIAL)
STEP = {"obs": np.ones(2), "actions": 1, "rewards": 0.5}


def zeros(space):
    if space["kind"] == "dict":
        return {name: zeros(part) for name, part in space["items"].items()}
    return np.zeros(space["shape"]) if space["kind"] == "box" else np.int64(0)


def arrays(value):
    return jax.tree.map(np.array, value, is_leaf=lambda x: isinstance(x, list))


def stack(entries):
    return jax.tree.map(lambda *xs: np.stack(xs), *entries)


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_array_equal(x, y)


def connector_of(case):
    initial = {name: zeros(space) for name, space in case["columns"].items()}
    initial |= {f"state_out_{i}": np.array(x) for i, x in enumerate(case["initial_states"])}
    views = {name: View(**fields) for name, fields in case["views"].items()}
    made = ViewConnector(views, initial=initial, max_seq_len=case["max_seq_len"])
    return ViewConnector.from_json(made.to_json())


def step_of(event):
    data = arrays(event["data"])
    return {"obs": data.pop("new_obs"), **data}


def of_kind(kind):
    cases = [case for case in CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", cases, ids=[case["name"] for case in cases])


@of_kind("connector")
def test_acting_equals_rllib(case):
    if case["expected"] == [{"error": "ValueError"}]:
        with pytest.raises(ValueError, match="view 'new_obs': the future"):
            connector_of(case)
        return
    connector, states = connector_of(case), {}
    push, for_action = jax.jit(connector.push), jax.jit(connector.for_action)
    for event, expected in zip(case["events"], case["expected"], strict=True):
        if event["op"] == "reset":
            states = {who: state for who, state in states.items() if who[0] != event["env_id"]}
            continue
        who, step = (event["env_id"], event["agent_id"]), step_of(event)
        states[who] = push(states[who], step) if who in states else connector.reset(step["obs"])
        found = jax.device_get(for_action(states[who]))
        assert_same(stack([found]), arrays(expected["for_action"]))
        assert {x.dtype.name for x in jax.tree.leaves(found)} <= {"float32", "int32"}


@of_kind("collector")
def test_training_batches_equal_rllib(case):
    connector, steps, start = connector_of(case), [], 0
    for event, expected in zip(case["events"], case["expected"], strict=True):
        if event["op"] == "observe":
            steps.append(step_of(event))
            continue
        episode = stack(steps[1:]) | {"obs": stack([step["obs"] for step in steps])}
        found = jax.jit(connector.for_training, static_argnames="start")(episode, start=start)
        assert_same(found, arrays(expected["batch"]))
        start = len(steps) - 1
    assert start


@settings(max_examples=12)
@given(
    shifts=st.lists(st.integers(-7, 0), min_size=2, max_size=4),
    steps=st.sampled_from([1, 5]),
)
def test_acting_and_training_equal_a_plain_loop(shifts, steps):
    views = {"obs": View(shift=shifts), "memory": View(shift=[x - 1 for x in shifts])}
    connector = ViewConnector(views, initial={"obs": 0, "memory": -9})
    episode = {"obs": 10 + np.arange(steps + 1), "memory": 50 + np.arange(steps)}

    @jax.jit
    def both(episode):
        def advance(state, step):
            return connector.push(state, step), connector.for_action(state)

        later = episode | {"obs": episode["obs"][1:]}
        acting = jax.lax.scan(advance, connector.reset(episode["obs"][0]), later)[1]
        return acting, connector.for_training(episode)

    for found in both(episode):
        assert {name: x.tolist() for name, x in found.items()} == {
            "obs": [[10 + max(t + x, 0) for x in shifts] for t in range(steps)],
            "memory": [[49 + t + x if t + x > 0 else -9 for x in shifts] for t in range(steps)],
        }


def test_envs_share_no_history_and_a_masked_reset_clears_only_the_chosen():
    def obs(t):  # [2 envs, 3 agents, 2]
        return np.broadcast_to(100.0 * np.arange(6).reshape(2, 3, 1) + t, (2, 3, 2))

    def everyone(function):
        return jax.jit(jax.vmap(jax.vmap(function)))

    state, push = everyone(CONNECTOR.reset)(obs(0)), everyone(CONNECTOR.push)
    for t in (1, 2):
        state = push(state, {"obs": obs(t), "actions": np.full((2, 3), t)})
    mask = np.array([[True, True, True], [False, True, False]])
    cleared = CONNECTOR.reset(obs(7), state=state, mask=mask)
    assert_same(everyone(CONNECTOR.reset)(obs(7), state=state, mask=mask), cleared)
    found = everyone(CONNECTOR.for_action)(cleared)
    times = np.where(mask[..., None], 7, [0, 0, 1, 2])
    assert_same(found["stack"][..., 0], obs(0)[..., :1] + times)
    assert_same(found["prev_actions"], np.where(mask, 0, 2))
    by_env = CONNECTOR.reset(obs(7), state=state, mask=np.array([False, True]))
    assert everyone(CONNECTOR.for_action)(by_env)["prev_actions"].tolist() == [[2] * 3, [0] * 3]


def test_the_state_holds_only_what_acting_looks_back_at():
    start = CONNECTOR.reset(np.zeros(2))
    extra = STEP | {"vf_preds": np.zeros(100)}
    end = jax.lax.fori_loop(0, 1000, lambda _, state: CONNECTOR.push(state, extra), start)
    assert sum(x.size for x in jax.tree.leaves(end)) == 4 * 2 + 1 + 1


def test_an_env_may_reuse_its_array():
    obs = np.zeros(2, np.float32)
    state = CONNECTOR.reset(obs)
    for _ in range(2):
        obs += 1
        state = CONNECTOR.push(state, STEP | {"obs": obs})
    obs += 1
    assert CONNECTOR.for_action(state)["stack"][:, 0].tolist() == [0, 0, 1, 2]


def test_a_view_not_for_training_reaches_post_processing_but_not_the_learner():
    hidden = View("vf_preds", shift=-1, used_for_compute_actions=False, used_for_training=False)
    connector = ViewConnector({"obs": View(), "prev_value": hidden}, initial={"obs": 0.0})
    batch = connector.for_training({"obs": np.arange(4.0), "vf_preds": np.array([5.0, 6, 7])})
    assert batch["prev_value"].tolist() == [0, 5, 6]
    assert set(connector.for_learner(batch | {"advantages": 0})) == {"obs", "advantages"}


@pytest.mark.parametrize("steps", [0, 2])
def test_no_new_steps_give_an_empty_batch(steps):
    connector = ViewConnector(VIEWS, initial=INITIAL | {"state_out": 0.0})
    episode = {"obs": np.ones((steps + 1, 2)), "actions": np.ones(steps, int)}
    batch = connector.for_training(episode, start=steps)
    assert [batch[name].shape for name in ("stack", "prev_actions", "seq_lens")] == [
        (0, 4, 2),
        (0,),
        (0,),
    ]


def test_a_configuration_survives_json():
    state = (np.float32([0.1, -np.inf]), [jnp.ones((), jnp.bfloat16)], None)
    initial = {"obs": {"dict": np.zeros((2, 0), np.uint8), "flag": True}, "state_out": state}
    views = {"obs": View(shift=np.array([0, -2])), "state_in": View("state_out", shift="-4:-1:3")}
    made = ViewConnector(views, initial=initial, max_seq_len=np.int64(7))
    back = ViewConnector.from_json(made.to_json())
    frozen = (Path(__file__).parent.parent / "data" / "connector_v1.json").read_text()
    for opened in (back, ViewConnector.from_json(frozen)):
        assert (opened.views, opened.max_seq_len) == (made.views, 7)
        chex.assert_trees_all_equal(opened.initial, made.initial, strict=True)
    with pytest.raises(ValueError, match=r"format version 2.*upgrade maqac"):
        ViewConnector.from_json(frozen.replace('"format_version": 1', '"format_version": 2'))


@pytest.mark.parametrize(
    "shift", ["", "3", "a:b", "0:-3", "-3:0:0", "-3:0:-1", "-3:0:1:1", [], [0.5], [[0]], 1.0, True]
)
def test_a_malformed_shift_names_its_view(shift):
    with pytest.raises(ValueError, match="view 'mine': shift must be"):
        ViewConnector({"mine": View("obs", shift=shift)}, initial=INITIAL)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (View("goal", shift=-1), "initial has no column 'goal'"),
        (View("obs", shift="-1:1"), "the future is not known"),
        (View("actions"), "this step's 'actions' is not known"),
        (View("rewards", shift=[0, -1]), "this step's 'rewards' is not known"),
        (View("obs", batch_repeat_value=0), "batch_repeat_value must be"),
        (View("obs", used_for_training="no"), "used_for_training must be"),
        (View(-1), "data_col must be"),
    ],
)
def test_an_impossible_view_is_named(view, message):
    with pytest.raises(ValueError, match=f"view 'mine': {message}"):
        ViewConnector({"obs": View(), "mine": view}, initial=INITIAL)


Pair = collections.namedtuple("Pair", "a b")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, s: c.push(s, {"actions": 1}), "step has no 'obs'"),
        (lambda c, s: c.push(s, {"obs": np.ones(2)}), "step has no 'actions'"),
        (lambda c, s: c.push(s, STEP | {"obs": 1.0}), r"'obs' has float32\[\] .* float32\[2\]"),
        (lambda c, s: c.push(s, STEP | {"actions": 0.5}), r"'actions' has float32\[\] .* int32"),
        (lambda c, s: c.reset({"x": np.ones(2)}), "'obs' must hold arrays in the structure"),
        (lambda c, s: c.reset(np.ones(2), mask=True), "both state and mask"),
        (lambda c, s: c.reset(np.ones(2), state=s, mask=[True]), "mask must have shape"),
        (lambda c, s: c.for_action(stack([s, s])), "use jax.vmap"),
        (lambda c, s: c.for_training(stack([STEP, STEP])), "T = 1, column 'actions' has length 2"),
        (lambda c, s: c.for_training({"obs": np.ones((3, 2))}, start=3), "start must be at most"),
        (lambda c, s: c.from_json("{}"), "not the JSON of a ViewConnector"),
        (lambda c, s: ViewConnector({"obs": -1}, initial=INITIAL), "map names to Views"),
        (lambda c, s: ViewConnector({"a": View(shift=-1)}, initial={"a": "x"}), "'a' must be an"),
        (lambda c, s: type(c)(VIEWS, initial=STEP | {"x": Pair(0, 0)}).to_json(), "this Pair"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(CONNECTOR, CONNECTOR.reset(np.zeros(2)))

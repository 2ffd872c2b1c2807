"""`maqac.save`, and `maqac.load` on its files."""

import json
import sys
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest

import maqac
from maqac.networks import ContinuousMAQAC
from maqac.runs.storage.policy_file import SavedPolicy
from tests.deployment import sample
from tests.deployment.policies import CHOOSING, SMOOTH, Counting, Nested, random_policy
from tests.probes import small

FROZEN = Path(__file__).parent.parent / "data" / "policy_v1"
SHARING_A_FOLDER = hypothesis.settings(
    max_examples=200, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture]
)


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


def rewritten(change):
    with np.load(FROZEN / "policy.npz") as archive:
        arrays = dict(archive)
    meta = json.loads(str(arrays["meta"]))
    change(meta, arrays)
    np.savez("changed.npz", **arrays | {"meta": json.dumps(meta)})
    return "changed.npz"


@pytest.mark.parametrize(
    ("env", "algorithm", "options"),
    [
        (CHOOSING, small("qmix", network="entities", tau=0.125), {"normalize_rewards": False}),
        (SMOOTH, small("isac"), {"history": 2}),
        (SMOOTH, maqac.MADDPG(model=ContinuousMAQAC(13, 12, 6, "regression")), {}),
    ],
)
def test_a_policy_comes_back_whole(env, algorithm, options):
    policy = random_policy(env, algorithm, **options).replace(explore=True)
    maqac.save(policy, "new/policy")
    assert_same(maqac.load("new/policy"), policy)


@pytest.mark.parametrize("version", [1, 2])
def test_the_frozen_samples_still_act_as_they_did(version):
    folder = FROZEN.with_name(f"policy_v{version}")
    expected = json.loads((folder / "actions.json").read_text())
    np.testing.assert_allclose(sample.actions(folder / "policy.npz"), expected, atol=1e-5)


def test_a_learner_of_ones_own_is_never_imported(monkeypatch):
    policy = random_policy(SMOOTH, Counting())
    with pytest.raises(ValueError, match="pass that env as env="):
        maqac.save(policy, "policy.npz")
    maqac.save(policy, "policy.npz", env=SMOOTH)
    monkeypatch.delitem(sys.modules, Counting.__module__)
    with pytest.raises(ValueError, match="imports nothing that a file names"):
        maqac.load("policy.npz")
    assert Counting.__module__ not in sys.modules
    assert_same(maqac.load("policy.npz", algorithm=Counting), policy)


def test_containers_of_ones_own_come_back_with_the_env():
    policy = random_policy(Nested(), small())
    maqac.save(policy, "policy.npz")
    loaded = maqac.load("policy.npz", env=Nested())
    assert_same(loaded, policy)
    assert loaded.learner.team.example == policy.learner.team.example


def test_nothing_is_overwritten_or_left_behind():
    policy = random_policy(SMOOTH, small())
    Path("taken").write_text("mine")
    for path, options, message in [
        ("taken", {}, "already exists"),
        ("policy.onnx", {}, "use maqac.export"),
        ("policy.npz", {"env": CHOOSING}, "not what its learner makes for the env"),
    ]:
        with pytest.raises(ValueError, match=message):
            maqac.save(policy, path, **options)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda meta, _: meta.update(format_version=99), "upgrade maqac"),
        (lambda meta, _: meta.pop("kind"), "nor a policy that maqac.save wrote"),
        (lambda meta, _: meta.pop("spec"), "is damaged: it lacks 'spec'"),
        (lambda meta, _: meta["spec"].update(action_size=2 * 10**9), "more than .* actions"),
        (lambda meta, _: meta["spec"].update(num_agents=1000), "not those of 1,000 agents"),
        (lambda meta, _: meta.update(agent_state=f"float32[1, {10**11}]"), "more than .* numbers"),
        (lambda _, arrays: arrays.pop("learner.updates"), "learner.updates is absent"),
        (lambda _, arrays: arrays.update(code=np.array([print])), "damaged or not a saved policy"),
    ],
)
def test_a_file_that_is_not_right_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        maqac.load(rewritten(change))


@SHARING_A_FOLDER
@hypothesis.given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_damage_is_named_or_harmless(place, flipped):
    """A `flipped` of 0 cuts the file short."""
    stored = bytearray((FROZEN / "policy.npz").read_bytes())
    index = int(place * len(stored))
    stored[index] ^= flipped
    Path("damaged.npz").write_bytes(stored if flipped else stored[:index])
    try:
        found = SavedPolicy.read(Path("damaged.npz"))
        whole = SavedPolicy.read(FROZEN / "policy.npz").arrays
        assert_same(found.restore(whole), whole)
    except ValueError as error:
        assert "damaged.npz" in str(error)

"""Packed datasets, against the dense rows that they stand for."""

import tracemalloc

import chex
import jax
import numpy as np
import pytest

import maqac
from maqac import envs, rollout
from maqac.experience import Data, Sequences, Transitions
from maqac.runs import sources as sources_of_runs
from maqac.runs.options import Options
from maqac_rollout import streams
from maqac_rollout.history import last_steps, team_views
from maqac_rollout.packing import pack
from tests.envs.traffic.handmade import drive, recording
from tests.probes import Uneven, small_trainer
from tests.rollout.test_datasets import Nested, Own, record
from tests.runs import comparing

KEY = jax.random.key(0)


def joined(parts):
    return jax.tree.map(lambda *x: np.concatenate(x, axis=1), *map(streams.joined, parts))


def with_states(rows, agent_state, global_state):
    obs = rows.timestep.obs.replace(agent_state=agent_state, global_state=global_state)
    return rows.replace(timestep=rows.timestep.replace(obs=obs))


def test_any_mix_of_empty_repeated_and_other_states_comes_back_and_is_stored_once():
    random, rows = np.random.default_rng(0), record(Own(3))
    shape = rows.timestep.obs.active.shape
    for features in [(), (4,), (2, 3)] * 5:
        parts, needed = [], 1
        for _ in range(random.integers(1, 4)):
            own, other = random.integers(1, 1000, (2, *shape, *features)).astype(np.float32)
            empty, repeated = random.random((2, *shape)) < random.random((2, 1, 1, 1))
            own[empty] = 0
            other[repeated] = own[repeated]
            other[~repeated] += 0.5
            needed += (~empty).sum() + (~repeated).sum()
            parts.append(with_states(rows, own, other))
        packed = pack(parts)
        chex.assert_trees_all_equal(packed.unpacked(packed.rows), joined(parts), strict=True)
        assert [table.shape for table in packed.states] == [(needed, *features)]


@pytest.mark.parametrize(
    ("env", "experience", "history"),
    [(Nested(), Transitions(), 1), (Own(3), Transitions(), 3), (Uneven(), Sequences(3, 1), 2)],
)
def test_batches_are_those_of_the_dense_rows(env, experience, history):
    parts = [record(env), record(env, steps=5)]
    views = history > 1 and team_views(last_steps(history))
    sizes = small_trainer(env, views=views or None).sizes

    @jax.jit
    def draw(data):
        return experience.draw(KEY, Data().store(None, data, sizes)[0], None, sizes, 0.9)

    chex.assert_trees_all_equal(draw(pack(parts)), draw(joined(parts)), strict=True)


def test_a_replay_starts_as_from_the_dense_rows():
    rows = streams.joined(record(Uneven(), steps=11))
    example, sizes = jax.tree.map(lambda x: x[0, :8], rows), small_trainer(Uneven()).sizes
    store = jax.jit(lambda data: Transitions().store(example, data, sizes))
    chex.assert_trees_all_equal(store(pack([rows])), store(rows), strict=True)


def test_a_run_holds_the_rows_of_traffic_and_not_its_empty_slots():
    sources = [recording(drive(1, 1, [5] * 400), name=f"lone{index}") for index in range(12)]
    rollout.generate_expert_data(sources, slots=30)
    env = envs.make("traffic", recordings=sources[0], slots=30)
    trainer, padded = small_trainer(env, maqac.BC()), 12 * 400 * 30 * 664
    tracemalloc.start()
    try:
        data = sources_of_runs.with_data(
            trainer, Options(data="expert_data"), grow=True, check=True
        ).data
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < padded / 3
    assert [table.shape for table in data.states] == [(1 + 12 * 400, 83)]


@pytest.mark.slow
def test_a_run_that_began_on_dense_rows_resumes_to_the_weights_of_a_packed_one(monkeypatch):
    rollout.save_dataset("data", Uneven(), record(Uneven(), steps=30))
    options = {"data": "data", "actor_width": 8, "eval_episodes": 2, "progress": False}
    real = sources_of_runs.with_data

    def dense(*arguments, **choices):
        trainer = real(*arguments, **choices)
        return trainer.replace(data=trainer.data.unpacked(trainer.data.rows))

    with monkeypatch.context() as earlier:
        earlier.setattr(sources_of_runs, "with_data", dense)
        earlier.setattr(sources_of_runs, "fingerprints", lambda *arguments: {})
        maqac.train(Uneven(), "bc", steps=8, out="dense", **options)
    maqac.train(Uneven(), "bc", steps=8, out="packed", **options)
    learners = [
        maqac.train(Uneven(), out=out, resume=True, steps=16, progress=False).policy.learner
        for out in ("dense", "packed")
    ]
    chex.assert_trees_all_equal(*learners)
    assert "replay.states.0" in comparing.arrays("packed").keys() - comparing.arrays("dense").keys()

"""What each kind of experience reads from the ring, against the list of rows that was written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import maqac
from maqac import rollout
from maqac.experience import Rollouts, Sequences, Sizes, WithData
from tests.probes import Clock, lane, small_trainer
from tests.rollout.test_replay import ENVS, filled, plain_loop, random_row

KEY, GAMMA, CAPACITY = jax.random.key(0), 0.9, 9


def drawing(experience, n_step):
    sizes = Sizes(
        num_envs=ENVS,
        updates_per_step=1,
        batch_size=400,
        n_step=n_step,
        replay_size=ENVS * CAPACITY,
        warmup_steps=0,
    )

    @jax.jit
    def draw(key, replay):
        batch = lane(experience.draw(key, replay, None, sizes, GAMMA), 0)
        return batch.memory, batch.rows, batch.transitions(GAMMA)[0]

    return draw


DRAWS = {"sequences": drawing(Sequences(3, 2), 2), "rollouts": drawing(Rollouts(3, 2), 1)}


@pytest.mark.parametrize(("kind", "n_step"), [("sequences", 2), ("rollouts", 1)])
@settings(max_examples=30)
@given(seed=st.integers(0, 2**31), written=st.integers(1, 25))
def test_runs_are_consecutive_rows_and_their_transitions_equal_a_plain_loop(
    kind, n_step, seed, written
):
    rng = np.random.default_rng(seed)
    history = [random_row(rng, time) for time in range(written)]
    history = [row.replace(memory=row.action[:, 0]) for row in history]
    memory, rows, steps = jax.device_get(
        DRAWS[kind](jax.random.key(seed), filled(history, CAPACITY))
    )
    seen = set()
    for run, place in np.argwhere(steps.obs.active.any(axis=-1)):
        env, time = steps.obs.global_state[run, place, 0].astype(int)
        seen.add((env, time))
        reward, discount, end = plain_loop(history, env, time, n_step, GAMMA)
        np.testing.assert_allclose(steps.reward[run, place], reward, atol=1e-5)
        np.testing.assert_allclose(steps.discount[run, place], discount, atol=1e-6)
        assert (steps.next_obs.global_state[run, place] == [env, end]).all()
        first = time - place - 2
        for i in range(place + 3):
            if first + i < 0:
                assert not rows.timestep.obs.active[run, i].any()
            else:
                assert (rows.action[run, i] == [-env, -first - i]).all()
        assert first < 0 or (memory[run] == [-env, -first]).all()
    oldest = written - 4 if kind == "rollouts" else max(written - CAPACITY, 0) + 2
    expected = {
        (env, time)
        for env in range(ENVS)
        for time in range(max(oldest, 0), written - n_step)
        if not history[time].timestep.last[env] and history[time].timestep.obs.active[env].any()
    }
    assert seen == expected if kind == "rollouts" else seen >= expected


class Comparing(maqac.Algorithm):
    """Plays 0, and reports the mean action in each of its two batches."""

    def experience(self):
        return WithData(Rollouts(4))

    def init(self, key, spec, obs):
        return jnp.zeros(())

    def act(self, key, state, obs, *, explore=False):
        return jnp.zeros(obs.action_mask.shape)

    def update(self, key, state, batch):
        own, data = batch
        return state, {"own": own.rows.action.mean(), "data": data.action.mean()}


def test_data_comes_beside_a_learners_own_rows():
    data = rollout.collect(KEY, Clock(), lambda key, obs: jnp.full((2, 1), 0.5), steps=12)
    trainer = small_trainer(Clock(), Comparing(), data=data)
    _, metrics = trainer.run(trainer.init(KEY), 3)
    assert (metrics["own"], metrics["data"]) == (0, 0.5)
    with pytest.raises(ValueError, match="Comparing needs data"):
        trainer.replace(data=None).init(KEY)

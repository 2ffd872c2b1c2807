"""A dataset is refused for what a learner would read wrongly, and for nothing else."""

import jax
import numpy as np
import pytest

from maqac import rollout
from tests.probes import Probe, zero_policy


@pytest.fixture
def rows():
    rows = rollout.collect(jax.random.key(0), Probe(), zero_policy, steps=8)
    return jax.tree.map(np.array, rows)


def test_the_reward_of_a_first_row_is_free_and_that_of_a_fallen_teammate_is_not(rows):
    rows.timestep.reward[rows.timestep.step == 0] = np.nan
    rollout.save_dataset("fine", Probe(), rows)
    assert np.isnan(rollout.load_dataset("fine").timestep.reward[0, [0, 6]]).all()
    rows.timestep.obs.active[0, 2:6, 1], rows.timestep.reward[0, 3, 1] = False, np.nan
    with pytest.raises(ValueError, match=r"timestep\.reward\[0, 3, 1\] is nan"):
        rollout.save_dataset("faulty", Probe(), rows)


def test_fractions_are_not_rounded_into_an_envs_whole_numbers(rows):
    class Whole(Probe):
        def features(self, state):
            return super().features(state).astype(np.uint8)

    with pytest.raises(ValueError, match=r"agent_state\[0, 0, 0, 0\] is .*uint8 cannot hold"):
        rollout.save_dataset("black", Whole(), rows)

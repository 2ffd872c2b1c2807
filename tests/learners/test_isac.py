"""ISAC's critics know nothing that their own agent does not."""

import chex
import jax
import numpy as np
import pytest

import maqac
from maqac import settings
from maqac.conformance.cues import Cues
from tests.learners.batches import KEY, made_up, update, with_both_obs
from tests.probes import lane, small, small_trainer


@pytest.mark.parametrize("learner", ["isac", "discrete isac"])
def test_it_is_masac_with_each_agents_observation_for_the_global_state(learner):
    isac, state, batch = made_up(learner, critic_sees_agent_state=True)
    masac = maqac.MASAC(**settings.values(isac) | {"critic_sees_agent_state": False})
    local = with_both_obs(batch, lambda obs: obs.replace(global_state=obs.agent_state))
    start = masac.init(KEY, state.team.spec, lane(local.obs, 0))
    blind = with_both_obs(batch, lambda obs: obs.replace(global_state=np.nan * obs.global_state))
    chex.assert_trees_all_close(update(isac, state, blind), update(masac, start, local), atol=1e-6)


@pytest.mark.slow
def test_a_critic_and_its_memory_read_neither_the_global_state_nor_another_agent():
    class Watched(maqac.ISAC):
        def critic_loss(self, params, state, batch, target):
            loss, _ = super().critic_loss(params, state, batch, target)
            q = state.team.q(params, batch.obs, batch.action)
            return loss, {"first": q[..., 0].sum(), "second": q[..., 1].sum()}

    runs = {"memory": "gru", "memory_width": 8, "burn_in": 2, "sequence_length": 4}
    algorithm = Watched(**settings.values(small("isac", **runs)))
    trainer = small_trainer(Cues(False), algorithm, updates_per_step=1)

    @jax.jit
    def metrics(change):
        state = jax.lax.fori_loop(0, 16, lambda _, x: trainer.collect(x), trainer.start(KEY))
        batch = lane(trainer.draw(state)[1], 0)
        rows, obs = batch.rows, batch.rows.timestep.obs
        seen, action = (x.at[:, :, 1].add(change) for x in (obs.agent_state, rows.action))
        obs = obs.replace(agent_state=seen, global_state=obs.global_state + change)
        rows = rows.replace(timestep=rows.timestep.replace(obs=obs), action=action)
        return algorithm.update(KEY, state.learner, batch.replace(rows=rows))[1]

    plain, changed = metrics(0.0), metrics(0.5)
    assert plain["first"] == changed["first"]
    assert plain["second"] != changed["second"]


def test_the_joint_action_is_refused():
    with pytest.raises(ValueError, match="for critic_action='joint', use masac"):
        made_up("isac", critic_action="joint")

"""A run that stops names the env only if the env erred first."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

import maqac
from maqac import rollout
from maqac_rollout import faults
from tests.probes import SMALL, Matching, zero_policy
from tests.trivial import Trivial

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Spoiled(Matching):
    """At the step `at`, the last agent's `field` is infinite."""

    field: str = "agent_state"
    at: int = 3
    is_absent: bool = False

    def timestep(self, state, reward):
        timestep = super().timestep(state, reward)
        obs = timestep.obs.replace(active=jnp.array([True, not self.is_absent]))
        owner = timestep if self.field == "reward" else obs
        x = getattr(owner, self.field)
        spoiled = jnp.where(state["step"] == self.at, x.at[-1].set(jnp.inf), x)
        owner = owner.replace(**{self.field: spoiled})
        return owner.replace(obs=obs) if self.field == "reward" else timestep.replace(obs=owner)


def blame(env, policy):
    collector = rollout.Collector(env, num_envs=2)

    @jax.jit
    def play():
        state = collector.init(KEY).replace(fault=faults.none(2))
        return jax.lax.fori_loop(0, 9, lambda _, x: collector.step(KEY, x, policy)[0], state).fault

    return faults.blame(play())


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (Spoiled(at=0), "an observation (obs.agent_state) that is non-finite at a reset"),
        (Spoiled(field="global_state"), "(obs.global_state) that is non-finite at step 3 of"),
        (Spoiled(field="reward", at=5), "a reward that is non-finite at step 5 of"),
    ],
)
def test_the_first_fault_is_kept_though_it_spreads_to_the_actions(env, expected):
    assert expected in blame(env, lambda key, obs: obs.agent_state * 0)


def test_an_env_is_not_blamed_for_an_absent_agent_or_for_its_policy():
    assert blame(Spoiled(is_absent=True), zero_policy) is None
    assert blame(Matching(), lambda key, obs: obs.agent_state * jnp.nan) is None


@pytest.mark.parametrize("seeds", [1, 2])
def test_a_run_names_the_observation_and_not_the_rates(seeds):
    with pytest.raises(FloatingPointError, match=r"the env gave an observation.*step 3") as caught:
        maqac.train(Spoiled(), Trivial(), steps=400, seeds=seeds, out="run", **SMALL)
    assert "rate" not in str(caught.value)

"""Hand a run's policy to an env that has scores of its own, such as on held-out data."""

from collections.abc import Sequence
from typing import Any

from jax import Array

from maqac.learners import ALGORITHMS
from maqac.networks.models import MAQAC
from maqac.training.policy import Policy
from maqac_envs import Env
from maqac_envs.capabilities import Actor, Scorable, find
from maqac_envs.tasks import is_built_in, name_of
from maqac_rollout.actors import actor_of


class HeldOut:
    """What each evaluation scores on `data`. `Scorable.held_out_test` describes `trained_on`."""

    def __init__(self, env: Env, data: Any, trained_on: Sequence[Any] | None = ()) -> None:
        self._env, self._test = env, scorer(env, "held_out").held_out_test(env, data, trained_on)
        self.sources = self._test.sources  # for `config.json`

    def metrics(self, key: Array, policy: Policy) -> dict[str, Array]:
        return self._test.metrics(key, actor_for(policy, self._env, self._env.spec.num_agents))


def scorer(env: Env, option: str) -> Scorable:
    """The layer of `env` that has the scores which `option` asks for."""
    if (found := find(env, Scorable)) is None:
        raise ValueError(
            f"{option} needs an env with scores of its own, like traffic, and not {name_of(env)}"
        )
    return found


def actor_for(policy: Policy, env: Env, trained: int) -> Actor:
    """It can act alone if it is known to treat alike all the agents that it was `trained` with."""
    if not is_built_in(env):  # a wrapper may count on the env's agents
        return actor_of(policy)
    is_ours = type(policy.algorithm) in ALGORITHMS.values()
    model = getattr(getattr(policy.learner, "team", None), "model", None)
    is_shared = isinstance(model, MAQAC) and model.share_actor and not model.agent_id
    is_alike = is_ours and is_shared and policy.normalizer.agent_state is None
    return actor_of(policy, 1 if is_alike else trained)

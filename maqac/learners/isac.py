"""Independent soft actor-critic."""

from typing import Any

from jax import Array

from maqac import settings
from maqac.learners.actor_critic import ActorCritic, LearnerState
from maqac.learners.masac import MASAC
from maqac_envs import EnvSpec, Observation


class ISAC(MASAC, kw_only=True):
    """MASAC in which each agent's critic sees only that agent's observation and action."""

    value_per: str = settings.inherited(ActorCritic, "value_per", default="agent")
    critic_action: str = settings.inherited(ActorCritic, "critic_action", default="own")

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        if "joint" in (self.critic_action, getattr(self.model, "critic_action", None)):
            raise ValueError(
                "ISAC's critics see their own agent's action alone; for critic_action='joint', "
                "use masac"
            )
        return super().init(key, spec, obs)

    def critic_view(self, obs: Observation) -> Observation:
        return obs.replace(global_state=obs.agent_state)

    def _model_options(self, spec: EnvSpec, obs: Observation) -> dict[str, Any]:
        return super()._model_options(spec, obs) | {"critic_sees_agent_state": False}

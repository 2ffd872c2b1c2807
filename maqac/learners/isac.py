"""Independent soft actor-critic."""

from jax import Array

from maqac import settings
from maqac.learners.masac import MASAC
from maqac.learners.observations import local
from maqac.learners.updates import LearnerState
from maqac_envs import EnvSpec, Observation


class ISAC(MASAC, kw_only=True):
    """MASAC in which each agent's critic sees only that agent's observation and action."""

    value_per: str = settings.inherited(MASAC, "value_per", default="agent")
    critic_action: str = settings.inherited(MASAC, "critic_action", default="own")
    critic_sees_global_state: bool = settings.inherited(
        MASAC, "critic_sees_global_state", default=False
    )

    def init(self, key: Array, spec: EnvSpec, obs: Observation) -> LearnerState:
        if "joint" in (self.critic_action, getattr(self.model, "critic_action", None)):
            raise ValueError(
                "ISAC's critics see their own agent's action alone; for critic_action='joint', "
                "use masac"
            )
        return super().init(key, spec, obs)

    def critic_view(self, obs: Observation) -> Observation:
        return local(obs)

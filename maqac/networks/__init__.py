"""The Flax models that the learners train, and a converter for DI-engine's weights."""

from maqac.networks.di_engine import from_di_engine
from maqac.networks.models import ActionValues, ActorValue, ContinuousMAQAC, DiscreteMAQAC

__all__ = ["ActionValues", "ActorValue", "ContinuousMAQAC", "DiscreteMAQAC", "from_di_engine"]

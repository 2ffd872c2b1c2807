"""Learners, by the name that `--algo` takes."""

from maqac.algorithms.base import Algorithm
from maqac.algorithms.bc import BC
from maqac.algorithms.gail import GAIL
from maqac.algorithms.hasac import HASAC
from maqac.algorithms.isac import ISAC
from maqac.algorithms.maddpg import MADDPG
from maqac.algorithms.mappo import IPPO, MAPPO
from maqac.algorithms.masac import MASAC
from maqac.algorithms.matd3 import MATD3
from maqac.algorithms.qmix import QMIX
from maqac.algorithms.vdn import VDN

__all__ = [
    "ALGORITHMS",
    "BC",
    "GAIL",
    "HASAC",
    "IPPO",
    "ISAC",
    "MADDPG",
    "MAPPO",
    "MASAC",
    "MATD3",
    "QMIX",
    "VDN",
    "Algorithm",
]

ALGORITHMS: dict[str, type[Algorithm]] = {
    "masac": MASAC,
    "matd3": MATD3,
    "maddpg": MADDPG,
    "hasac": HASAC,
    "isac": ISAC,
    "mappo": MAPPO,
    "ippo": IPPO,
    "vdn": VDN,
    "qmix": QMIX,
    "bc": BC,
    "gail": GAIL,
}

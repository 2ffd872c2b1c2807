"""Read the outputs that were recorded from DI-engine; `data/README.md` has their format."""

import json
from pathlib import Path

import numpy as np

from maqac.networks import ContinuousMAQAC, DiscreteMAQAC

FOLDER = Path(__file__).parent / "data" / "di_engine"
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def names(kind):
    found = sorted(path.stem for path in (FOLDER / kind).glob("*.npz"))
    assert found
    return found


class Recording:
    def __init__(self, kind, name):
        with np.load(FOLDER / kind / f"{name}.npz") as file:
            self.arrays = dict(file)
        self.meta = json.loads(str(self.arrays.pop("meta")))
        self.discrete = self.meta["kind"] == "discrete"
        self.model = (DiscreteMAQAC if self.discrete else ContinuousMAQAC)(**self.meta["model"])

    def __getitem__(self, key):
        return self.arrays[key]

    def under(self, prefix):
        start = prefix + "/"
        return {k.removeprefix(start): x for k, x in self.arrays.items() if k.startswith(start)}

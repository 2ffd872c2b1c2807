import functools
import json

import numpy as np
import pytest

from maqac.rollout import View, ViewConnector

NOW = {"obs": View()}


def nested(depth):
    return functools.reduce(lambda x, _: [x], range(depth), 0.0)


@pytest.mark.parametrize(
    ("views", "obs", "problem"),
    [
        ({"obs": View(shift=-(10**30))}, 0.0, "10,000 steps"),
        ({"obs": View(shift=f"-{10**30}:0")}, 0.0, "10,000 steps"),
        ({"obs": View(shift=range(-(10**30), 0))}, 0.0, "10,000 steps"),
        ({"obs": View(shift=[0] * 30_000)}, 0.0, "10,000 steps"),
        ({"obs": View(shift=-10_000)}, np.zeros(30_000), "may keep"),
        ({str(n): View("obs") for n in range(257)}, 0.0, "256 views"),
        (NOW, nested(33), "32 deep"),
        (NOW, nested(5000), "32 deep"),
    ],
    ids=range(8),
)
def test_a_connector_beyond_the_limits_is_refused(views, obs, problem):
    with pytest.raises(ValueError, match=problem):
        ViewConnector(views, initial={"obs": obs})


def test_json_that_would_exhaust_the_stack_or_the_memory_is_refused():
    stored = json.loads(ViewConnector(NOW, initial={"obs": 0.0}).to_json())
    column = stored["initial"]["dict"]["obs"]
    texts = [
        json.dumps(stored | {"initial": {"dict": {"obs": column | change}}})
        for change in ({"dtype": "S2000000000"}, {"dtype": "int8", "values": [10**30]})
    ]
    for text in ["[" * 100_000, *texts]:
        with pytest.raises(ValueError, match="not the JSON of a ViewConnector"):
            ViewConnector.from_json(text)

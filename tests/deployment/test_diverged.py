"""A policy whose weights are not numbers is written to no file."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import maqac
from tests.deployment.policies import CHOOSING, SMOOTH, Counting, random_policy
from tests.probes import small


@pytest.mark.parametrize("path", ["policy.npz", "policy.stablehlo", "policy.onnx"])
@pytest.mark.parametrize("part", ["learner", "normalizer"])
def test_nan_is_refused(path, part):
    policy = random_policy(CHOOSING, small())
    broken = jax.tree.map(
        lambda x: x * np.float32("nan") if x.dtype.kind == "f" else x, getattr(policy, part)
    )
    with pytest.raises(ValueError, match=f"this policy's {part}.* not finite"):
        (maqac.save if path.endswith("npz") else maqac.export)(
            policy.replace(**{part: broken}), path
        )
    assert not list(Path().iterdir())


class Hopeful(Counting):
    def init(self, key, spec, obs):
        return super().init(key, spec, obs) | {"lowest_loss": jnp.float32(np.inf)}


def test_an_infinity_is_refused_unless_the_learner_starts_with_it():
    policy = random_policy(SMOOTH, Hopeful())
    policy = policy.replace(learner=policy.learner | {"lowest_loss": jnp.float32(np.inf)})
    maqac.export(policy, "policy.stablehlo", env=SMOOTH)
    broken = policy.replace(learner=policy.learner | {"gain": jnp.bfloat16(np.inf)})
    with pytest.raises(ValueError, match=r"learner\.gain"):
        maqac.export(broken, "broken.stablehlo", env=SMOOTH)

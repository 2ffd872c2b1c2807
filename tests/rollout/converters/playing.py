"""Episodes as an env gives them to maqac, which outside data must equal."""

import jax
import numpy as np

from maqac.rollout import Row
from maqac_rollout.data_sources import read_data


def read(path, env, **options):
    (rows,) = read_data(path, env, **options)
    return rows


def played(env, episodes, *, longest=np.inf):
    """Rows [1, ...] of random actions in an env on the host. An episode is cut at `longest`."""
    rng, spec, rows = np.random.default_rng(0), env.spec, []
    for episode in range(episodes):
        key = jax.random.key(episode)
        state, timestep = env.reset(key)
        while True:
            timestep = jax.device_get(timestep.replace(metrics={}))
            timestep = timestep.replace(last=timestep.last | (timestep.step >= longest))
            mask = timestep.obs.action_mask
            acts = timestep.obs.active & ~timestep.last
            if spec.discrete:
                action = ((1 + rng.random(mask.shape)) * mask).argmax(-1).astype(np.int32) * acts
            else:
                action = (
                    rng.uniform(-0.9, 0.9, mask.shape).astype(np.float32) * mask * acts[:, None]
                )
            rows.append(Row(timestep, action))
            if timestep.last:
                break
            state, timestep = env.step(key, state, action)
    return jax.tree.map(lambda *x: np.stack(x)[None], *rows)


def assert_same_rows(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for (path, x), y in zip(
        jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True
    ):
        np.testing.assert_allclose(x, y, atol=1e-6, strict=True, err_msg=str(path))

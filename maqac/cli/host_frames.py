"""Film a policy in an env on the host, which draws its own pictures."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from maqac.cli.episode_frames import MAX_FRAME_RATE, Film
from maqac.cli.video import Frame
from maqac.training.policy import Policy
from maqac_envs import Env, TimeStep
from maqac_envs.hosted.env import HostEnv
from maqac_envs.tasks import name_of
from maqac_rollout.acting import Player

RENDER_MODE = {"render_mode": "rgb_array"}

_USUAL_FRAME_RATE = 10  # for an env whose metadata has none


def film_on_host(
    env: Env, host: HostEnv, policy: Policy, *, seed: int, size: int, seconds: float
) -> Film:
    """`seconds` of consecutive episodes, which are played as the rows are drawn, in order."""
    camera = _Camera(env, host, policy, seed, size)
    camera.draw(0)  # which finds an env without pictures before a file is begun
    step = 1 / (getattr(host.playing, "metadata", {}).get("render_fps") or _USUAL_FRAME_RATE)
    stride = math.ceil(round(1 / MAX_FRAME_RATE / step, 6))
    count = max(round(seconds / (stride * step)), 1)
    return Film(range(0, count * stride, stride), camera.draw, stride * step)


class _Camera:
    def __init__(self, env: Env, host: HostEnv, policy: Policy, seed: int, size: int) -> None:
        self._env, self._host, self._policy, self._size = env, host, policy, size
        self._key, self._row = jax.random.key(seed), 0
        self._reset(self._key)

    def draw(self, row: int) -> Frame:
        from PIL import Image, ImageOps

        while self._row < row:
            self._row += 1
            key = jax.random.fold_in(self._key, self._row)
            if self._timestep.last:
                self._reset(key)
            else:
                self._step(key)
        picture = self._host.picture()
        if np.ndim(picture) != 3:
            raise ValueError(
                f"render() of {name_of(self._env)} gave no picture; make the env with "
                'render_mode="rgb_array"'
            )
        image = Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB")
        return np.asarray(ImageOps.pad(image, (self._size, self._size)))

    def _reset(self, key: Array) -> None:
        self._state, self._timestep = self._env.reset(key)
        self._player = Player.start(self._policy, self._timestep.obs)

    def _step(self, key: Array) -> None:
        player, action = _act(self._policy, self._player, key, self._timestep)
        self._state, self._timestep = self._env.step(key, self._state, action)
        self._player = _see(player, action, self._timestep)


@jax.jit
def _act(policy: Policy, player: Player, key: Array, timestep: TimeStep) -> Any:
    return player.act(policy, key, timestep.obs)


_see = jax.jit(Player.see)

"""Turn a learner's actions into those of a Gymnasium space, and back. N counts actions."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from maqac_envs.hosted.observations import choices_of

_MOST_CHOICES = 4096  # each is an output of the actor and of the critics
_UNBOUNDED = 1e30  # some envs write the largest float for infinity
_EDGE = 1 - 1e-6  # keeps arctanh finite, at about 7.25


@dataclasses.dataclass(frozen=True)
class Choices:
    """Discrete actions. A learner's choice numbers the combinations, the last part fastest."""

    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    def to_env(self, chosen: NDArray[Any]) -> Any:
        """From [N]. An agent with no legal action may have chosen beyond its own."""
        chosen = np.minimum(chosen, self.size - 1)
        if not self.shape:
            return (chosen + self.starts[0]).tolist()
        parts = np.stack(np.unravel_index(chosen, self.sizes), axis=-1) + self.starts
        return parts.reshape(-1, *self.shape).astype(self.dtype)

    def from_env(self, action: Any) -> NDArray[Any]:
        parts = np.ravel(action).astype(int) - self.starts
        if ((parts < 0) | (parts >= self.sizes)).any():
            raise ValueError(f"the action {action} is outside its space")
        return np.array(np.ravel_multi_index(tuple(parts), self.sizes), np.int32)

    def legal(self, mask: Any) -> NDArray[np.bool_]:
        """[size], from one mask for each part, given apart or end to end."""
        parts = mask if isinstance(mask, tuple | list) else [mask]
        flat: NDArray[np.bool_] = np.concatenate([np.ravel(part) for part in parts]) != 0
        if len(flat) != sum(self.sizes):
            raise ValueError(
                f"the action mask has {len(flat)} entries, and its space needs {sum(self.sizes)}"
            )
        if len(self.sizes) == 1:
            return flat
        each = np.split(flat, np.cumsum(self.sizes[:-1]))
        return np.asarray(functools.reduce(np.logical_and.outer, each), bool).ravel()


@dataclasses.dataclass(frozen=True)
class Ranges:
    """A Box. [-1, 1] is stretched evenly between two bounds, and by arctanh where one is None."""

    shape: tuple[int, ...]
    dtype: str
    low: tuple[float | None, ...]
    high: tuple[float | None, ...]

    @property
    def size(self) -> int:
        return len(self.low)

    def to_env(self, chosen: NDArray[Any]) -> Any:
        """From [N, D], of which the first `size` dimensions are this agent's."""
        low, high = self._bounds
        x = np.clip(chosen[:, : self.size], -1, 1).astype(float)
        x[np.isnan(x)] = 0  # from a learner that has diverged, which must not take the env with it
        value = low + (x + 1) / 2 * (high - low)
        if None in self.low or None in self.high:
            z = np.arctanh(np.clip(x, -_EDGE, _EDGE))
            value = self._by_bounds(value, low + np.exp(z), high - np.exp(-z), z)
        if np.dtype(self.dtype).kind != "f":
            value = np.rint(value)
        return value.astype(self.dtype).reshape(-1, *self.shape)

    def from_env(self, action: Any) -> NDArray[Any]:
        """[size]. An action beyond its bounds gives a value beyond [-1, 1]."""
        (low, high), value = self._bounds, np.ravel(action).astype(float)
        with np.errstate(divide="ignore", invalid="ignore"):
            even = np.where(high == low, 0, 2 * (value - low) / (high - low) - 1)
            above, below = np.tanh(np.log(value - low)), -np.tanh(np.log(high - value))
        return self._by_bounds(even, above, below, np.tanh(value)).astype(np.float32)

    @functools.cached_property
    def _bounds(self) -> NDArray[Any]:
        """[2, size], with NaN for None."""
        return np.array([self.low, self.high], float)

    def _by_bounds(self, both: Any, low_only: Any, high_only: Any, neither: Any) -> NDArray[Any]:
        has_low, has_high = ~np.isnan(self._bounds)
        cases = [has_low & has_high, has_low, has_high]
        return np.asarray(np.select(cases, [both, low_only, high_only], neither))


def actions_of(space: spaces.Space[Any], owner: str) -> Choices | Ranges:
    shape = tuple(int(size) for size in space.shape or ())
    if isinstance(space, spaces.Box):
        low, high = (
            tuple(
                x if abs(x) < _UNBOUNDED else None for x in np.ravel(bound).astype(float).tolist()
            )
            for bound in (space.low, space.high)
        )
        return Ranges(shape, str(space.dtype), low, high)
    if isinstance(space, spaces.MultiBinary):
        choices = Choices(shape, str(space.dtype), *((x,) * math.prod(shape) for x in (2, 0)))
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        choices = Choices(shape, str(space.dtype), *choices_of(space))
    else:
        raise ValueError(
            f"the action space of {owner} is a {type(space).__name__}, which maqac cannot act "
            "in; it takes Box, Discrete, MultiDiscrete and MultiBinary"
        )
    if len(choices.sizes) > 1 and choices.size > _MOST_CHOICES:
        raise ValueError(
            f"the {type(space).__name__} action space of {owner} has {choices.size:,} "
            f"combinations, and maqac takes {_MOST_CHOICES:,}; share its parts among several agents"
        )
    return choices

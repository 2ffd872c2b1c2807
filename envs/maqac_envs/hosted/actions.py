"""Turn a learner's actions into those of a Gymnasium space, and back. N counts actions."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike, NDArray

from maqac_envs.hosted.observations import UnfitEnv, choices_of

# Each choice or dimension is an output of the actor and of the critics.
_MOST_COMBINATIONS = 4096
_MOST_ACTIONS = 1_000_000
_UNBOUNDED = 1e30  # some envs write the largest float for infinity
_REACH = math.atanh(1 - 1e-6)  # about 7.25: the ends of [-1, 1] must not stand for infinity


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
        chosen = np.clip(chosen.astype(np.int64), 0, self.size - 1)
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
        """[size], from a flag for each value of each part, given apart or end to end.

        Binary parts may instead have one number each, as `MultiBinary.sample` takes them: 0 or 1
        is the only legal value, and 2 allows both.
        """
        flat = _flattened(mask)
        if len(flat) == len(self.sizes) and set(self.sizes) == {2} and flat.dtype != bool:
            flat = np.stack([flat != 1, flat != 0], axis=1).ravel()
        if len(flat) != sum(self.sizes):
            raise UnfitEnv(
                f"the action mask has {len(flat)} entries, and its space needs {sum(self.sizes)}, "
                "one for each value of each part"
            )
        if len(self.sizes) == 1:
            return flat.astype(bool)
        each = np.split(flat.astype(bool), np.cumsum(self.sizes[:-1]))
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
        with np.errstate(divide="ignore"):
            values = self.stretched(chosen[:, : self.size].astype(float), self._limits, np)
        values = values.astype(self.dtype)
        return values.reshape(-1, *self.shape) if self.shape else [x.reshape(()) for x in values]

    def stretched(self, x: Any, limits: NDArray[Any], xp: Any) -> Any:
        """The values for `x` [..., size], computed by `xp`, which is `numpy` or `jax.numpy`."""
        low, high = self._numbers
        # A learner that has diverged must not take the env with it.
        x = xp.clip(xp.where(xp.isnan(x), 0, x), -1, 1)
        value = (high + low) / 2 + x * ((high - low) / 2)
        if None in self.low or None in self.high:
            z = xp.clip(xp.arctanh(x), -_REACH, _REACH)
            value = self._by_bounds(xp, value, low + xp.exp(z), high - xp.exp(-z), z)
        # Rounding may have carried a value just past its bound.
        return xp.clip(value if np.dtype(self.dtype).kind == "f" else xp.round(value), *limits)

    def from_env(self, action: Any) -> NDArray[Any]:
        """[size]. An action beyond its bounds gives a value beyond [-1, 1]."""
        (low, high), value = self._numbers, np.ravel(action).astype(float)
        with np.errstate(divide="ignore", invalid="ignore"):
            even = np.where(high == low, 0, 2 * (value - low) / (high - low) - 1)
            above, below = np.tanh(np.log(value - low)), -np.tanh(np.log(high - value))
        return np.asarray(self._by_bounds(np, even, above, below, np.tanh(value)), np.float32)

    def limits(self, working: DTypeLike, result: DTypeLike) -> NDArray[Any]:
        """[2, size]: the outermost floats of type `working` within the Box and a `result`."""
        kind = np.dtype(result)
        info: Any = (
            np.finfo(kind) if kind.kind == "f" else np.iinfo("i1" if kind.kind == "b" else kind)
        )
        least, most = _inward(np.array([[info.min], [info.max]], info.dtype), working)
        low, high = self.bounds
        return _inward(np.array([np.fmax(low, least), np.fmin(high, most)]), working)

    def bounded(self, low: float, high: float) -> "Ranges":
        """With `low` and `high` for the bounds that it lacks."""
        lows, highs = np.where(np.isnan(self.bounds), [[low], [high]], self.bounds)
        if np.dtype(self.dtype).kind != "f":
            lows, highs = np.ceil(lows), np.floor(highs)
        if (lows > highs).any():
            raise ValueError(f"action_bounds {[low, high]} leave nothing of the env's own Box")
        return dataclasses.replace(self, low=tuple(lows.tolist()), high=tuple(highs.tolist()))

    @functools.cached_property
    def bounds(self) -> NDArray[Any]:
        """[2, size], with NaN for None."""
        return np.array([self.low, self.high], float)

    @functools.cached_property
    def _numbers(self) -> Any:
        return np.nan_to_num(self.bounds)

    @functools.cached_property
    def _limits(self) -> NDArray[Any]:
        return self.limits(float, self.dtype)

    def _by_bounds(self, xp: Any, both: Any, low_only: Any, high_only: Any, neither: Any) -> Any:
        has_low, has_high = ~np.isnan(self.bounds)
        return xp.where(
            has_low, xp.where(has_high, both, low_only), xp.where(has_high, high_only, neither)
        )


def actions_of(space: spaces.Space[Any], owner: str) -> Choices | Ranges:
    name = f"the action space of {owner} is a {type(space).__name__}"
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise ValueError(
            f"{name}, which maqac cannot act in; it takes Box, Discrete, MultiDiscrete and "
            "MultiBinary"
        )
    shape = tuple(int(size) for size in space.shape or ())
    size = int(space.n) if isinstance(space, spaces.Discrete) else math.prod(shape)
    if not 0 < size <= _MOST_ACTIONS:
        raise ValueError(f"{name} of size {size:,}, and maqac takes 1 to {_MOST_ACTIONS:,}")
    if isinstance(space, spaces.Box):
        return _ranges_of(space, shape)
    is_binary = isinstance(space, spaces.MultiBinary)
    sizes, starts = ((2,) * size, (0,) * size) if is_binary else choices_of(space)
    count = math.prod(map(float, sizes))
    if count > (most := _MOST_COMBINATIONS if len(sizes) > 1 else _MOST_ACTIONS):
        found = f"{count:,.0f}" if count < 1e15 else "over 10^15"
        raise ValueError(
            f"{name} with {found} combinations, and maqac takes {most:,}; share its parts among "
            "several agents"
        )
    return Choices(shape, str(space.dtype), sizes, starts)


def _ranges_of(space: spaces.Box, shape: tuple[int, ...]) -> Ranges:
    """An integer Box holds an infinite bound as its type's extreme, and notes that it has none."""
    low, high = _inward(np.reshape([space.low, space.high], (2, -1)), float)
    has_low = np.ravel(space.bounded_below) & (low > -_UNBOUNDED)
    has_high = np.ravel(space.bounded_above) & (high < _UNBOUNDED)
    if (low > high).any():
        raise ValueError(f"the action space {space} has no value that a float64 can hold")
    lows, highs = np.where([has_low, has_high], [low, high], np.array(None)).tolist()
    return Ranges(shape, str(space.dtype), tuple(lows), tuple(highs))


def _inward(exact: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Lower and upper bounds [2, size] as floats of `dtype`, each rounded towards the other."""
    with np.errstate(over="ignore"):
        near = exact.astype(dtype)
        inner = np.nextafter(near, np.array([[np.inf], [-np.inf]], dtype))
    found, wanted = near.astype(object), exact.astype(object)  # NumPy would round to compare
    return np.where([found[0] < wanted[0], found[1] > wanted[1]], inner, near)


def _flattened(mask: Any) -> NDArray[Any]:
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate([_flattened(part) for part in mask])
    return np.ravel(mask)

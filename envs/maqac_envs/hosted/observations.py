"""Read an observation of any Gymnasium space as numbers and images. N counts observations."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from maqac_envs.hosted.errors import HostEnvError

MASK = "action_mask"  # the key under which an observation or an info holds the legal actions

_DTYPES = {"numbers": np.float32, "choices": np.int64}
_SMALLEST_SIDE = 8  # of an image that the learners' encoder reads
_MOST_NUMBERS = 2**24  # in one agent's observation, with choices as one-hot
_MOST_PARTS = 10_000
_DEEPEST = 32  # Dicts and Tuples within each other


class UnfitEnv(HostEnvError, ValueError):
    """An env has given what maqac cannot learn from: a mistake of its user's, and not a crash."""


@dataclasses.dataclass(frozen=True)
class Part:
    """One array in an observation."""

    path: tuple[str | int, ...]  # the keys that lead to it, through dicts and tuples
    shape: tuple[int, ...]
    kind: str = "numbers"  # or "choices", which become one-hot, "image_chw" or "image_hwc"
    sizes: tuple[int, ...] = ()  # how many values each choice has
    starts: tuple[int, ...] = ()  # and its lowest

    @property
    def is_image(self) -> bool:
        return self.kind.startswith("image")

    @property
    def image_shape(self) -> tuple[int, ...]:
        """With the channels first, and a stack of frames among them."""
        sides = self.shape[-2:] if self.kind == "image_chw" else self.shape[-3:-1]
        return math.prod(self.shape) // math.prod(sides), *sides

    @property
    def width(self) -> int:
        """The numbers that `read` gives for it."""
        return 0 if self.is_image else sum(self.sizes) or math.prod(self.shape)

    def read(self, observations: Sequence[Any]) -> NDArray[Any]:
        """[N, width], or for an image [N, C, H, W]."""
        values, count = self._values(observations), len(observations)
        if self.is_image:
            values = values if self.kind == "image_chw" else np.moveaxis(values, -1, -3)
            return values.reshape(count, *self.image_shape)
        values = values.reshape(count, -1)
        if self.kind == "numbers":
            return values
        chosen = values - self.starts
        if (is_outside := (chosen < 0) | (chosen >= self.sizes)).any():
            raise ValueError(f"{self._name} is {values[is_outside][0]}, outside its space")
        one_hot = np.zeros((count, self.width), np.float32)
        np.put_along_axis(one_hot, chosen + np.cumsum((0, *self.sizes[:-1])), 1, axis=1)
        return one_hot

    def _values(self, observations: Sequence[Any]) -> NDArray[Any]:
        try:
            if self.path:
                observations = [
                    functools.reduce(operator.getitem, self.path, x) for x in observations
                ]
            values = np.array(observations, _DTYPES.get(self.kind, np.uint8))
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{self._name} does not fit its space: {error!r}") from error
        is_same = values.shape[1:] == self.shape
        if not is_same and (self.is_image or values[0].size != math.prod(self.shape)):
            raise ValueError(
                f"{self._name} has the shape {values.shape[1:]}, and its space {self.shape}"
            )
        return values

    @property
    def _name(self) -> str:
        return "the observation" + "".join(f"[{key!r}]" for key in self.path)


def has_mask(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def parts_of(space: spaces.Space[Any], owner: str) -> tuple[Part, ...]:
    """All but the action mask, in the order of `gymnasium.spaces.flatten`."""
    found = (part for part in _parts(space, (), owner) if part.path[:1] != (MASK,))
    parts = tuple(itertools.islice(found, _MOST_PARTS + 1))
    if len(parts) > _MOST_PARTS or sum(x.width for x in as_numbers(parts)) > _MOST_NUMBERS:
        raise ValueError(
            f"the observation space of {owner} is too large: maqac reads {_MOST_NUMBERS:,} "
            f"numbers, with choices as one-hot, in up to {_MOST_PARTS:,} arrays"
        )
    return parts


def as_numbers(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    """`parts`, with images read pixel by pixel."""
    return tuple(dataclasses.replace(x, kind="numbers") if x.is_image else x for x in parts)


def is_image(dtype: Any, shape: tuple[int, ...]) -> bool:
    if dtype != np.uint8 or not 2 <= len(shape) <= 4:
        return False
    return min(Part((), shape, _image_kind(shape)).image_shape[1:]) >= _SMALLEST_SIDE


def _image_kind(shape: tuple[int, ...]) -> str:
    """Two equal axes are the height and the width. Otherwise the channels are the fewest."""
    if len(shape) == 2 or shape[-2] == shape[-1]:
        return "image_chw"
    return "image_hwc" if shape[-3] == shape[-2] or shape[-1] <= shape[-3] else "image_chw"


def choices_of(space: spaces.Space[Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The `sizes` and `starts` of a Discrete or MultiDiscrete space."""
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def _parts(space: spaces.Space[Any], path: tuple[str | int, ...], owner: str) -> Iterator[Part]:
    if len(path) > _DEEPEST:
        raise ValueError(f"the observation space of {owner} is nested more than {_DEEPEST} deep")
    shape = tuple(int(size) for size in getattr(space, "shape", None) or ())
    if isinstance(space, spaces.Dict | spaces.Tuple):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, inner in items:
            yield from _parts(inner, (*path, key), owner)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        yield Part(path, shape, "choices", *choices_of(space))
    elif isinstance(space, spaces.Box) and is_image(space.dtype, shape) and space.high.max() == 255:
        yield Part(path, shape, _image_kind(shape))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Part(path, shape)
    else:
        raise ValueError(
            f"the observation space of {owner} has a {type(space).__name__}, which maqac cannot "
            "read; it reads Box, Discrete, MultiDiscrete and MultiBinary, in any Dict or Tuple"
        )

"""A user's arrays by name, and checks that point at the first wrong entry. N counts entries."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

_LARGEST = np.finfo(np.float32).max


@dataclasses.dataclass(frozen=True)
class Field:
    name: str
    values: NDArray[Any]  # [N, ...]
    given_shape: tuple[int, ...]  # which the places in an error refer to

    @classmethod
    def of(cls, name: str, given: Any) -> "Field":
        """`given` must be finite numbers."""
        try:
            values = np.asarray(given)
        except ValueError as error:
            raise ValueError(
                f"{name} must be one array, and its entries differ in shape"
            ) from error
        if values.dtype.kind not in "biuf":
            hint = "; give a dict of arrays, not a list of dicts" if values.dtype == object else ""
            raise ValueError(f"{name} must be an array of numbers, not of {values.dtype}{hint}")
        if not values.ndim or not len(values):
            raise ValueError(f"{name} has shape {list(values.shape)}, and needs an entry per step")
        field = cls(name, values, values.shape)
        if values.dtype.kind == "f":
            field.require(np.abs(values) <= _LARGEST, "be finite in float32")
        return field

    def __len__(self) -> int:
        return len(self.values)

    def shaped(self, shape: Sequence[int]) -> "Field":
        """With entries of this `shape`. Axes of length 1 may be missing, or there in excess."""
        if [x for x in self.values.shape[1:] if x != 1] != [x for x in shape if x != 1]:
            needed = ", ".join(map(str, ["steps", *shape]))
            raise ValueError(
                f"{self.name} has shape {list(self.given_shape)}, and the env needs [{needed}]"
            )
        return dataclasses.replace(self, values=self.values.reshape(len(self), *shape))

    def require(self, is_right: NDArray[np.bool_], rule: str, *limits: ArrayLike) -> None:
        """The wrong entry's own `limits` fill the braces in `rule`."""
        if total := is_right.size - np.count_nonzero(is_right):
            index = int(is_right.argmin())
            at = [int(x) for x in np.unravel_index(index, self.given_shape)]
            if limits:
                rule = rule.format(
                    *(np.broadcast_to(x, is_right.shape).flat[index] for x in limits)
                )
            others = f" ({total:,} values are wrong)" if total > 1 else ""
            value = float(self.values.flat[index])
            raise ValueError(f"{self.name}{at} is {value:.7g}{others}, and must {rule}")

    def whole(self, low: ArrayLike, high: ArrayLike, counts: ArrayLike = True) -> NDArray[Any]:
        """Whole numbers within limits. Those for which `counts` is false become `low`."""
        x = np.where(leading(counts, self.values), self.values, np.asarray(low, np.int64))
        is_right = (x >= low) & (x <= high) & (x == np.round(x))
        self.require(is_right, "be a whole number from {} to {}", low, high)
        return x.astype(np.int64)

    def cast(self, dtype: DTypeLike) -> NDArray[Any]:
        """Floats may be rounded, but whole numbers and flags must stay what they are."""
        kind: Any = np.dtype(dtype)
        if kind != self.values.dtype and kind.kind == "b":
            self.require((self.values == 0) | (self.values == 1), "be true or false")
        elif kind != self.values.dtype and kind.kind in "iu":
            self.whole(np.iinfo(kind).min, np.iinfo(kind).max)
        return self.values.astype(kind, copy=False)


class Fields:
    """An array in a dict or a tuple is named by its path, such as "observations/goal"."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._all = {name: Field.of(name, x) for name, x in _flattened(given, "")}
        self._unread = dict.fromkeys(self._all)

    def __getitem__(self, name: str) -> Field:
        if name not in self._all:
            raise ValueError(f"the array {name} is missing; there are {', '.join(self._all)}")
        self._unread.pop(name, None)
        return self._all[name]

    def names(self, name: str) -> list[str]:
        """`name` if it is an array, or else the arrays in it."""
        return [x for x in self._all if x == name or x.startswith(f"{name}/")]

    def peek(self, name: str) -> Field:
        """The first array in `name`, which does not count as read."""
        return self._all[names[0]] if (names := self.names(name)) else self[name]

    def split(self, name: str, agents: Sequence[str]) -> None:
        """If `name` is one array [N, A, ...], replace it with an array for each agent."""
        if name not in self._all:
            return
        values = self[name].values
        if values.shape[1:2] != (len(agents),):
            raise ValueError(
                f"{name} has shape {list(values.shape)}, and the env needs [steps, {len(agents)}, "
                f"...] or an array for each of the agents {', '.join(agents)}"
            )
        del self._all[name]
        for index, (agent, own) in enumerate(zip(agents, values.swapaxes(0, 1), strict=True)):
            self._all[f"{name}/{agent}"] = Field(f"{name}[:, {index}]", own, own.shape)

    def require_all_read(self) -> None:
        if self._unread:
            raise ValueError(f"this env has no use for {', '.join(self._unread)}; leave that out")


def leading(flags: ArrayLike, like: NDArray[Any]) -> NDArray[np.bool_]:
    """`flags` for the first axes of `like`, made to broadcast against it."""
    flags = np.asarray(flags, bool)
    return flags.reshape(flags.shape + (1,) * (like.ndim - flags.ndim))


def _flattened(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, x in tree.items():
        if isinstance(x, Mapping | tuple):
            inner = x if isinstance(x, Mapping) else dict(enumerate(x))
            yield from _flattened(inner, f"{prefix}{key}/")
        elif x is not None:
            yield f"{prefix}{key}", x

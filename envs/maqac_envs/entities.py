"""Where an observation lists things of one kind, such as allies, enemies or landmarks."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from maqac_envs.validation import require_integer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entities:
    """`count` entities of `size` features each, one after another from the feature `start` on.

    Features are counted along one agent's flattened observation. An entity whose features are all
    zero is absent or out of sight.
    """

    name: str
    start: int
    count: int
    size: int
    offset: tuple[int, ...] = ()  # which of its features are its position relative to the observer
    first_action: int | None = None  # the discrete action `first_action + k` targets entity k

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.isidentifier():
            raise ValueError(f"entities need a name of one word, like 'allies', not {self.name!r}")
        for name, minimum in [("start", 0), ("count", 1), ("size", 1), ("first_action", 0)]:
            if (value := getattr(self, name)) is not None or name != "first_action":
                require_integer(f"the {name} of {self.name}", value, minimum=minimum)
                object.__setattr__(self, name, int(value))
        offset = self.offset
        if not isinstance(offset, tuple | list | range) or set(offset) - set(range(self.size)):
            raise ValueError(
                f"the offset of {self.name} must list features from 0 to {self.size - 1}, "
                f"not {offset!r}"
            )
        object.__setattr__(self, "offset", tuple(map(int, offset)))

    @property
    def features(self) -> range:
        return range(self.start, self.start + self.count * self.size)

    @property
    def actions(self) -> range:
        """Those that target these entities."""
        first = self.first_action
        return range(0) if first is None else range(first, first + self.count)


Layout = tuple[Entities, ...]
_GIVEN = (Entities, dict)


def as_layout(name: str, groups: Any) -> Layout:
    """`groups` as a tuple, if it is a sequence of `Entities` or of their fields as dicts."""
    if not isinstance(groups, tuple | list) or not all(isinstance(x, _GIVEN) for x in groups):
        raise ValueError(f"{name} must be a list of maqac.envs.Entities, not {groups!r}")
    return tuple(Entities(**x) if isinstance(x, dict) else x for x in groups)


def require_fit(name: str, layout: Layout, features: int, actions: int) -> None:
    """Refuse a layout that overlaps itself, or reaches past the features or discrete actions."""
    for group in layout:
        for kind, limit in [("features", features), ("actions", actions)]:
            if (stop := getattr(group, kind).stop) > limit:
                what = "discrete actions" if kind == "actions" else kind
                raise ValueError(
                    f"in {name}, {group.name} need {stop} {what}, and there are only {limit}"
                )
    for one, other in itertools.combinations(layout, 2):
        if one.name == other.name:
            raise ValueError(f"in {name}, two groups are called {one.name}")
        for kind in ("features", "actions"):
            if set(getattr(one, kind)).intersection(getattr(other, kind)):
                raise ValueError(f"in {name}, {one.name} and {other.name} share {kind}")


def outside(ranges: list[range], size: int) -> list[slice]:
    """The stretches of `range(size)` that none of `ranges` covers."""
    free = np.ones(size, bool)
    for covered in ranges:
        free[covered.start : covered.stop] = False
    edges = np.flatnonzero(np.diff(free, prepend=False, append=False)).tolist()
    return [slice(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]

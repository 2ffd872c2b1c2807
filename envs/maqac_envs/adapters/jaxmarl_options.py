"""Check the options of the tasks that come from JaxMARL, and give each value one spelling."""

import numbers
from typing import Any

from maqac_envs.validation import require_integer

_CHOICES = {
    "action_type": ("discrete", "continuous"),
    "attack_mode": ("closest", "random"),
    "observation_type": ("unit_list", "conic"),
    "score_function": ("sum", "min"),
    "simulator": ("auto", "maqac", "jaxmarl"),
}
_RANGES = {
    "local_ratio": (0, 1),
    "shaped_reward": (0, 10**9),
    "view_radius": (0, 10**9),
    "won_battle_bonus": (0, 10**9),
}
_LONGEST = 2**30  # steps, which an int32 counts
_MOST = 1000  # of any kind of body; JaxMARL traces each agent apart, and collides every pair


def checked(name: str, value: Any, default: Any, *, minimum: int = 1) -> Any:
    """`value` as a run records it; ValueError if the option cannot take it."""
    if name in _CHOICES:
        return _choice(name, value, _CHOICES[name])
    if isinstance(default, bool):
        return _switch(name, value)
    if isinstance(default, float):
        return number(name, value)
    require_integer(name, value, minimum=minimum, maximum=_LONGEST if "steps" in name else _MOST)
    return int(value)


def require_sizes(options: dict[str, Any]) -> None:
    """Hold the counts and sizes among the options of any JaxMARL env to the tasks' limits."""
    for name, value in options.items():
        if type(value) is int and (name.startswith("num_") or name.endswith(("_size", "_steps"))):
            checked(name, value, 0, minimum=0)


def number(name: str, value: Any) -> float:
    if name == "shaped_reward" and str(value).lower() in ("true", "false"):
        return float(_switch(name, value))
    low, high = _RANGES[name]
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and (low <= value <= high or (name, value) == ("view_radius", -1)):
        return float(value)
    unlimited = ", or -1 for no limit" if name == "view_radius" else ""
    raise ValueError(f"{name} must be a number from {low} to {high:,}{unlimited}, not {value!r}")


def _choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value.lower()


def _switch(name: str, value: Any) -> bool:
    """The command line leaves "False" as text, since it is not JSON."""
    if (text := str(value).lower()) not in ("true", "false"):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return text == "true"

"""Oriented rectangles [..., 5]: x, y, heading, length, width. For NumPy and JAX arrays alike."""

from typing import Any, TypeAlias

AnyArray: TypeAlias = Any
"""A JAX array inside the env, or a NumPy array on the host, where float64 stays float64."""


def boxes_overlap(a: AnyArray, b: AnyArray) -> AnyArray:
    """bool [...]: whether two boxes meet, by the separating-axis test. Touching counts."""
    xp = (a[..., 0] + b[..., 0]).__array_namespace__()
    # Subtracting the centres first keeps float32 exact enough far from the origin.
    x, y = b[..., 0] - a[..., 0], b[..., 1] - a[..., 1]
    (cos_a, sin_a), (cos_b, sin_b) = ((xp.cos(box[..., 2]), xp.sin(box[..., 2])) for box in (a, b))
    cos, sin = abs(cos_a * cos_b + sin_a * sin_b), abs(cos_a * sin_b - sin_a * cos_b)

    def meet_on_axes(own: AnyArray, other: AnyArray, c: AnyArray, s: AnyArray) -> AnyArray:
        along = own[..., 3] + other[..., 3] * cos + other[..., 4] * sin
        across = own[..., 4] + other[..., 3] * sin + other[..., 4] * cos
        return (2 * abs(x * c + y * s) <= along) & (2 * abs(y * c - x * s) <= across)

    return meet_on_axes(a, b, cos_a, sin_a) & meet_on_axes(b, a, cos_b, sin_b)

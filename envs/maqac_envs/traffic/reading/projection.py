"""From degrees to metres, as Lanelet2 does it: the UTM projection, shifted to an origin."""

import numbers
from typing import Any

import numpy as np

from maqac_envs.traffic.recording import Floats, Origin

# INTERACTION's maps lie beside latitude 0, longitude 0, where the projection is as good as linear.
METRES_PER_DEGREE = (111428.684, 110681.831)

_SOUTHMOST, _NORTHMOST = -80, 84  # degrees; UTM ends there
_FLATTENING = 1 / 298.257223563  # WGS 84
_N = _FLATTENING / (2 - _FLATTENING)
_METRES_PER_RADIAN = 0.9996 * 6378137 / (1 + _N) * (1 + _N**2 / 4 + _N**4 / 64)
# Krüger's series to the third order, which is good to a millimetre within a zone.
_SERIES = (
    _N / 2 - 2 * _N**2 / 3 + 5 * _N**3 / 16,
    13 * _N**2 / 48 - 3 * _N**3 / 5,
    61 * _N**3 / 240,
)


def checked_origin(origin: Any) -> Origin | None:
    """`origin` as plain floats; ValueError if it is no place that UTM covers."""
    if origin is None or (isinstance(origin, str) and origin == "utm"):
        return None if origin is None else "utm"
    parts = list(origin) if isinstance(origin, tuple | list) or np.ndim(origin) == 1 else []
    real = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in parts)
    if len(parts) == 2 and real and _SOUTHMOST <= parts[0] <= _NORTHMOST and abs(parts[1]) <= 180:
        return float(parts[0]), float(parts[1])
    raise ValueError(
        f"the map's origin must be a latitude from {_SOUTHMOST} to {_NORTHMOST} and a longitude "
        f"from -180 to 180, in degrees, or 'utm', not {origin!r}"
    )


def project(degrees: Floats, origin: Origin | None) -> Floats:
    """x, y [n, 2] in metres, for n >= 1 latitudes and longitudes [n, 2]."""
    if origin is None:
        return degrees[:, ::-1] * METRES_PER_DEGREE
    latitude, longitude = degrees[0] if origin == "utm" else origin
    meridian = _central_meridian(latitude, longitude)
    if origin == "utm":
        shift = np.array([5e5, 1e7 if latitude < 0 else 0])
    else:
        shift = -_transverse_mercator(np.array([origin]), meridian)[0]
    metres: Floats = _transverse_mercator(degrees, meridian) + shift
    return metres


def _central_meridian(latitude: float, longitude: float) -> float:
    """That of the place's zone. Zones are 6 degrees wide, except off Norway and on Svalbard."""
    if 56 <= latitude < 64 and 3 <= longitude < 6:
        return 9
    if latitude >= 72 and 0 <= longitude < 42:
        return (longitude + 3) // 12 * 12 + 3
    return longitude // 6 * 6 + 3


def _transverse_mercator(degrees: Floats, meridian: float) -> Floats:
    """Metres [n, 2] east of `meridian` and north of the equator."""
    latitude, longitude = np.radians(degrees - np.array([0, meridian])).T
    eccentricity = np.sqrt(_FLATTENING * (2 - _FLATTENING))
    flattened = eccentricity * np.arctanh(eccentricity * np.sin(latitude))
    slope = np.sinh(np.arcsinh(np.tan(latitude)) - flattened)  # of the conformal latitude
    east = np.arcsinh(np.sin(longitude) / np.hypot(slope, np.cos(longitude)))
    on_sphere = np.arctan2(slope, np.cos(longitude)) + 1j * east
    # A quarter of the globe from the meridian, the series has no sum. Such a map is refused later.
    near = np.where(abs(east) < 1, on_sphere, 0)
    place = on_sphere + sum(a * np.sin(2 * k * near) for k, a in enumerate(_SERIES, 1))
    metres: Floats = _METRES_PER_RADIAN * np.column_stack([place.imag, place.real])
    return metres

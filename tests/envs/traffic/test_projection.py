import numpy as np
import pytest
from scipy.integrate import quad

from maqac_envs.traffic.reading.lanelet import checked_origin, project

RADIUS, SQUARED_ECCENTRICITY = 6378137, 6.69437999014e-3  # WGS 84


def metres_per_degree(latitude):
    """Eastwards and northwards on the ellipsoid."""
    factor = 1 - SQUARED_ECCENTRICITY * np.sin(np.radians(latitude)) ** 2
    radii = np.cos(np.radians(latitude)) / factor**0.5, (1 - SQUARED_ECCENTRICITY) / factor**1.5
    return np.radians(RADIUS * np.array(radii))


@pytest.mark.parametrize(
    ("latitude", "meridian"), [(49.01, 9), (-33.9, 153), (1, -177), (60, 9), (78, 15)]
)
def test_a_zones_meridian_has_its_length_on_the_ellipsoid(latitude, meridian):
    arc = quad(lambda x: metres_per_degree(x)[1], 0, latitude)[0]
    expected = [5e5, 0.9996 * arc + 1e7 * (latitude < 0)]
    np.testing.assert_allclose(
        project(np.array([[latitude, meridian]]), "utm")[0], expected, 0, 2e-3
    )


def test_near_any_origin_shapes_keep_their_size_and_turn_with_the_meridians():
    random = np.random.default_rng(0)
    places = [(x, y, y // 6 * 6 + 3) for x, y in random.uniform([-80, -180], [56, 180], (200, 2))]
    for latitude, longitude, meridian in [
        *places,
        (60.4, 5.3, 9),
        (79, 10, 15),
        (0, 179.9999, 177),
    ]:
        steps = 1 / metres_per_degree(latitude) * 20
        degrees = np.array([[0, 0], [0, steps[0]], [steps[1], 0]]) + np.array([latitude, longitude])
        degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
        found = project(degrees, (latitude, longitude)) @ [1, 1j]
        off, up = np.radians([longitude - meridian, latitude])
        scale = 0.9996 * (1 + (off * np.cos(up)) ** 2 / 2)
        turn = np.exp(1j * np.arctan(np.tan(off) * np.sin(up)))
        np.testing.assert_allclose(found, scale * turn * np.array([0, 20, 20j]), atol=1e-3)


def test_the_default_is_the_origin_of_interactions_maps():
    degrees = np.random.default_rng(0).uniform(0.008, 0.01, (20, 2))
    np.testing.assert_allclose(project(degrees, None), project(degrees, (0, 0)), atol=0.02)


@pytest.mark.filterwarnings("error")
def test_any_place_on_earth_has_finite_coordinates():
    degrees = np.mgrid[-90:91:15, -180:181:3].reshape(2, -1).T.astype(float)
    assert np.isfinite(project(degrees, (0, 0))).all()


@pytest.mark.parametrize(
    "origin",
    ["49,8", 49, (49,), (49, 8, 0), (120, 8), (8, 190), (np.nan, 0), ("49", "8"), (True, 1)],
)
def test_an_origin_that_is_no_place_is_refused(origin):
    with pytest.raises(ValueError, match="origin must be a latitude"):
        checked_origin(origin)

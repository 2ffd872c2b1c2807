import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac_envs.traffic.drawing import COLLIDING, CONTROLLED, GROUND, REPLAYED, ROAD, TopView
from maqac_envs.traffic.reading.lanelet import RoadMap

BOUNDS = (990, 1000, 1010, 1010)  # shown as 990 to 1010 by 995 to 1015, at 5 pixels a metre


def pixel(picture, x, y):
    return tuple(picture[int(5 * (1015 - y)), int(5 * (x - 990))])


@settings(max_examples=25)
@given(x=st.floats(986, 1014), y=st.floats(991, 1019), heading=st.floats(-7, 7))
def test_a_car_covers_its_rectangle(x, y, heading):
    picture = TopView(BOUNDS, None, 100).draw([[x, y, heading, 6, 2]])
    assert (picture.shape, picture.dtype) == ((100, 100, 3), np.uint8)
    body = shapely.affinity.rotate(shapely.box(x - 3, y - 1, x + 3, y + 1), heading, "center", True)
    rows, columns = (np.indices((100, 100)) + 0.5) / 5
    painted = (picture != ROAD).any(axis=-1)
    inside, near = (
        shapely.contains_xy(body.buffer(margin), 990 + columns, 1015 - rows)
        for margin in (-0.2, 0.3)
    )
    assert painted[inside].all() and not painted[~near].any()


def test_colours_tell_the_cars_apart_and_leave_no_trace():
    view = TopView(BOUNDS, None, 100)
    boxes = [[1000, y, 0, 5, 2] for y in (1000, 1005, 1010, 1010)] + [[np.nan] * 5]
    picture = view.draw(boxes, np.arange(5) == 2, np.arange(5) > 0)
    assert [pixel(picture, 999, y) for y in (1000, 1005, 1010)] == [REPLAYED, CONTROLLED, COLLIDING]
    assert max(pixel(picture, 1001, 1000)) < 60  # the windscreen is at the front
    assert (view.draw(np.zeros((0, 5)), [], []) == ROAD).all()


def test_the_map_lies_under_the_cars():
    def across(y):
        return (np.array([[-1e9, y], [1e9, y]]),)

    lane = np.array([[990, 1000], [1010, 1000], [1010, 1010], [990, 1010.0]])
    lines = {"stop_line": across(1002.1), "virtual": across(1004.1)}
    lines["line_thick_dashed"] = (np.array([[990, 1006.1], [1010, 1006.1]]),)
    picture = TopView(BOUNDS, RoadMap(lines, (lane,)), 100).draw([[1005, 1002, 0, 5, 2]], True)
    assert (pixel(picture, 995, 997), pixel(picture, 995, 1004.1)) == (GROUND, ROAD)
    assert min(pixel(picture, 995, 1002.1)) > 200
    assert pixel(picture, 1004, 1002.1) == COLLIDING
    dashes = [pixel(picture, x, 1006.1) != ROAD for x in np.arange(990.1, 1010, 0.2)]
    assert 0.4 < np.mean(dashes) < 0.7


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: TopView((0, 0, 1)), "bounds"),
        (lambda: TopView((0, 5, 1, 1)), "bounds"),
        (lambda: TopView((0, 0, np.nan, 1)), "bounds"),
        (lambda: TopView(BOUNDS, None, 0), "size"),
        (lambda: TopView(BOUNDS, None, 5000), "size"),
        (lambda: TopView(BOUNDS).draw(np.zeros((5, 4))), "boxes"),
        (lambda: TopView(BOUNDS).draw(np.zeros((2, 5)), [True]), "colliding"),
    ],
)
def test_mistakes_are_refused(call, cause):
    with pytest.raises(ValueError, match=f"^{cause} must"):
        call()

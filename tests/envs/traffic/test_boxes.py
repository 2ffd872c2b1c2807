from pathlib import Path

import jax
import numpy as np
import pytest
import shapely
from shapely import affinity

from maqac_envs.traffic.simulation.cars import boxes_overlap
from maqac_envs.traffic.simulation.scenes import Scene
from tests.envs.traffic.handmade import drive, recording

PAIRS = Path(__file__).parents[2] / "data" / "traffic" / "box_pairs.npz"


def polygon(x, y, heading, length, width):
    upright = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(upright, heading, use_radians=True), x, y)


@pytest.mark.parametrize("test", [boxes_overlap, jax.jit(boxes_overlap)], ids=["numpy", "jit"])
def test_all_300_reference_verdicts(test):
    with np.load(PAIRS) as pairs:
        assert len(pairs["intersects"]) == 300
        np.testing.assert_array_equal(test(pairs["a"], pairs["b"]), pairs["intersects"])
        np.testing.assert_array_equal(test(pairs["b"], pairs["a"]), pairs["intersects"])


def test_random_boxes_agree_with_shapely():
    low, high = [995, 995, -10, 0.5, 0.5], [1005, 1005, 10, 12, 3]
    boxes = np.random.default_rng(0).uniform(low, high, (80, 5)).astype(np.float32)
    shapes = np.array([polygon(*map(float, box)) for box in boxes])
    expected = shapely.intersects(shapes[:, None], shapes)
    assert 0.2 < expected.mean() < 0.8
    np.testing.assert_array_equal(jax.jit(boxes_overlap)(boxes[:, None], boxes), expected)


def test_a_scene_finds_the_same_overlaps_as_a_loop_over_all_pairs():
    random = np.random.default_rng(1)
    tracks = [
        drive(id, int(random.integers(20)), [5] * 12, start=random.uniform(0, 12, 2), heading=id)
        for id in range(10)
    ]
    scene = Scene(recording(*tracks))
    shapes, frames = [polygon(*box) for box in scene.recorded_boxes], scene.row_frame
    expected = {
        (a, b)
        for b in range(len(shapes))
        for a in range(b)
        if frames[a] == frames[b] and shapes[a].intersects(shapes[b])
    }
    assert len(expected) > 10
    assert set(map(tuple, scene.overlapping_rows(scene.recorded_boxes).tolist())) == expected

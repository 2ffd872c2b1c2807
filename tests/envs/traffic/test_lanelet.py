from pathlib import Path

import numpy as np
import pytest
import shapely

from maqac_envs.traffic.reading import lanelet
from maqac_envs.traffic.reading.lanelet import read_map

MAP = """<?xml version='1.0' encoding='UTF-8'?>
<osm version='0.6' generator='JOSM'>
  <node id='1' lat='0.009' lon='0.009' />
  <node id='2' lat='0.009' lon='0.010' />
  <node id='-3' lat='0.0091' lon='0.009' />
  <node id='-4' lat='0.0091' lon='0.010' />
  <node id='5' action='delete' />
  <way id='1'><nd ref='1' /><nd ref='2' /><tag k='type' v='curbstone' /></way>
  <way id='11' action='modify'>
    <nd ref='-3' /><nd ref='-4' /><tag k='type' v='line_thin' /><tag k='subtype' v='dashed' />
  </way>
  <way id='12' action='delete'><nd ref='1' /><nd ref='5' /><tag k='type' v='stop_line' /></way>
  <way id='13'><nd ref='1' /><nd ref='-3' /></way>
  <way id='14'><nd ref='1' /><tag k='type' v='traffic_sign' /></way>
  <relation id='20'>
    <member type='way' ref='11' role='left' /><member type='way' ref='1' role='right' />
    <tag k='type' v='lanelet' /><tag k='subtype' v='road' />
  </relation>
  <relation id='21'>
    <member type='way' ref='12' role='left' /><member type='way' ref='1' role='right' />
    <tag k='type' v='lanelet' />
  </relation>
</osm>
"""


def read(text):
    Path("town.osm").write_text(text)
    return read_map("town.osm")


def test_lines_are_in_metres_and_by_kind():
    lines = read(MAP).lines
    assert set(lines) == {"curbstone", "line_thin_dashed", "unknown"}
    expected = [[[1002.858156, 996.136479], [1114.28684, 996.136479]]]
    np.testing.assert_allclose(lines["curbstone"], expected, atol=1e-6)


@pytest.mark.parametrize("border", ["ref='-3' /><nd ref='-4'", "ref='-4' /><nd ref='-3'"])
def test_a_lane_lies_between_its_borders_whichever_way_they_run(border):
    (lane,) = read(MAP.replace("ref='-3' /><nd ref='-4'", border)).lanes
    assert shapely.Polygon(lane).area == pytest.approx(111.428684 * 11.0681831)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no element found"),
        (MAP[:300], "line 8"),
        (MAP.replace("UTF-8", "UTF-9"), "unknown encoding"),
        ("<html><body /></html>", "has no ways"),
        (MAP.replace("<node id='2'", "<node id='6'"), "way 1 needs node 2"),
        (MAP.replace("lat='0.0091'", "lat='0,0091'"), "node -3 has"),
        (MAP.replace("lon='0.010'", "lon='nan'"), "node 2 has"),
        ("<a>" * 100_000, "nested deeper than the limit of 20"),
        ('<!DOCTYPE osm [<!ENTITY a "aaaa">]><osm>&a;</osm>', "DOCTYPE"),
    ],
    ids=range(9),
)
def test_a_damaged_map_is_refused(text, cause):
    with pytest.raises(ValueError, match=rf"town\.osm.*{cause}"):
        read(text)


def test_a_missing_or_huge_map_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="No such file"):
        read_map("nothing.osm")
    monkeypatch.setattr(lanelet, "MAX_POINTS", 3)
    with pytest.raises(ValueError, match="lanes of over 3 points"):
        read(MAP)
    monkeypatch.setattr(lanelet, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="larger than the limit"):
        read(MAP)

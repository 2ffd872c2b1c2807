import csv
import io
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maqac_envs.traffic.reading import cells, cleaning
from maqac_envs.traffic.reading.track_files import read_recordings

REFERENCE = Path(__file__).parents[2] / "data/traffic/vehicle_tracks_000.csv"
MOTION = ["x", "y", "vx", "vy", "psi_rad"]
MEASURES = [*MOTION, "length", "width"]
FILE = Path("vehicle_tracks_000.csv")


def load(first=95, last=125):
    with REFERENCE.open(newline="") as file:
        return [row for row in csv.DictReader(file) if first <= int(row["frame_id"]) <= last]


@pytest.fixture
def rows():
    return load()


def as_text(rows, columns=None, **dialect):
    text = io.StringIO()
    columns = columns or list(rows[0])
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def read(content):
    content = as_text(content) if isinstance(content, list) else content
    FILE.write_bytes(content.encode() if isinstance(content, str) else content)
    (recording,) = read_recordings(FILE)
    return recording


def refusal(content):
    with pytest.raises(ValueError) as caught:
        read(content)
    message = str(caught.value)
    assert message.startswith(FILE.name) and "\n" not in message
    return message


def assert_holds(recording, rows, dt=0.1):
    """The recording is what a plain loop makes of clean rows."""
    expected = [
        (int(row["track_id"]), int(row["frame_id"]), *(float(row[name]) for name in MEASURES))
        for row in rows
    ]
    found = [
        (track.id, frame, *position, *velocity, heading, track.length, track.width)
        for track in recording.tracks
        for frame, (position, velocity, heading) in enumerate(
            zip(track.position, track.velocity, track.heading, strict=True), track.first_frame
        )
    ]
    assert found == sorted(expected)
    assert (recording.rows, recording.dt) == (len(rows), dt)


def car(frames, *, id=1, speed=5.0, heading=0.0):
    """Rows of a car that drives along +x, at one speed or at one for each frame."""
    speeds = np.broadcast_to(speed, len(frames))
    headings = np.broadcast_to(heading, len(frames))
    xs = 1000 + 0.1 * speeds.cumsum()
    return [
        {"track_id": id, "frame_id": frame, "timestamp_ms": 100 * frame, "agent_type": "car"}
        | {"x": round(x, 3), "y": 990.5, "vx": v, "vy": 0.0, "psi_rad": psi}
        | {"length": 4.5, "width": 1.8}
        for frame, x, v, psi in zip(frames, xs, speeds, headings, strict=True)
    ]


def walker(frame, **cells):
    place = {"x": 1001.5, "y": 998.25, "vx": 0.5, "vy": 0.25}
    when = {"frame_id": frame, "timestamp_ms": 100 * frame}
    return {"track_id": "P1", **when, "agent_type": "pedestrian/bicycle", **place, **cells}


def test_the_reference_file_is_read_exactly(monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK_ROWS", 540)  # its 1,620 rows end with a block
    (recording,) = read_recordings(REFERENCE)
    assert_holds(recording, load(1, 300))
    assert recording.repairs == {}
    reference = np.load(REFERENCE.with_name("reference.npz"))
    lengths = [np.hypot(*np.diff(track.position, axis=0).T).sum() for track in recording.tracks]
    np.testing.assert_allclose(lengths, reference["s_max"], atol=1e-4)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**31),
    delimiter=st.sampled_from(",;\t|"),
    comma=st.booleans(),
    thousands=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    top=st.sampled_from(["", "\n\n", "sep={}\n", "Stra\u00dfe 7{}x{}y{}length\n{}{}\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_shuffled_file_from_a_spreadsheet_gives_the_clean_result(
    seed, delimiter, comma, thousands, quoting, case, top, newline, encoding
):
    rows, shuffle = load(), random.Random(seed).shuffle
    marks = str.maketrans(".,", ",.") if comma else {}

    def saved(name, cell):
        if name != "agent_type" and thousands:
            cell = f"{float(cell) if name in MEASURES else int(cell):,}"
        return cell.translate(marks)

    messy = [
        {case(name): saved(name, cell) for name, cell in row.items()} | {"Note": 'a;"b",\n\u00e9'}
        for row in rows
    ]
    columns = list(messy[0])
    messy += [{}, {}]
    shuffle(messy), shuffle(columns)
    text = top.replace("{}", delimiter) + as_text(
        messy, columns, delimiter=delimiter, quoting=quoting
    )
    recording = read(text.replace("\n", newline).encode(encoding))
    assert_holds(recording, rows)
    assert recording.repairs == {}


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        *[(mark, "cp1252") for mark in " '\u00a0\u2019"],
        *[(mark, "utf-8") for mark in "\u00a0\u2009\u202f\u2019"],
        ("\u202f", "utf-16"),
    ],
)
@pytest.mark.parametrize("decimal", ".,")
def test_a_spreadsheets_own_thousands_marks_give_the_clean_result(rows, mark, encoding, decimal):
    marks = str.maketrans({",": mark, ".": decimal})
    marked = [
        row
        | {name: f"{float(row[name]):,}".translate(marks) for name in MEASURES}
        | {"timestamp_ms": f"{int(row['timestamp_ms']):,}".translate(marks)}
        for row in rows
    ]
    assert_holds(read(as_text(marked, delimiter=";").encode(encoding)), rows)


def test_indian_grouping_is_read():
    rows = car(range(12_345, 12_350))
    stamps = [f"12,34,{hundreds}00" for hundreds in range(5, 10)]
    assert_holds(read([x | {"timestamp_ms": t} for x, t in zip(rows, stamps, strict=True)]), rows)


@pytest.mark.parametrize(("column", "cell"), [("y", "1.001.445"), ("y", "990500"), ("vx", "5123")])
def test_a_decimal_point_that_became_a_thousands_mark_is_named(column, cell):
    rows = car(range(9))
    rows[4][column] = cell
    message = refusal(rows)
    assert f"line 6, column {column}" in message and "for a thousands mark" in message


def test_remarks_and_repeated_headers_are_skipped_and_counted(rows):
    text = as_text(rows[:40]) + "# second half, by hand\n" + as_text(rows[40:]) + "Saved 1 May\n"
    recording = read(text)
    assert_holds(recording, rows)
    assert recording.repairs == {"note_rows": 3}


def test_each_case_is_a_scene():
    scenes = {2: car(range(1, 9)), 10: car(range(1, 5), speed=1.0) + car([3], id=7)}
    rows = [{"case_id": f"{case}.0"} | row for case in (10, 2) for row in scenes[case]]
    rows += [walker(1, case_id="10.0"), walker(2, case_id="10.0"), walker(1, case_id="3.0")]
    path = Path("DR_DEU_Roundabout_OF_val.csv")
    path.write_text(as_text(rows))
    first, second = read_recordings(path)
    assert (first.name, second.case) == ("DR_DEU_Roundabout_OF_val_case2", 10)
    assert_holds(first, scenes[2])
    assert_holds(second, scenes[10])
    # Case 3 has no vehicle, so its pedestrian is reported with the first scene.
    assert (first.repairs, second.repairs) == ({"pedestrian_rows": 1}, {"pedestrian_rows": 2})


def test_pedestrians_are_skipped_and_counted(rows):
    others = [
        walker(100),
        walker(101, length="nan", width="nan", psi_rad="nan"),
        walker(102, agent_type=""),
        walker(103, track_id=3, agent_type="Bicycle", length=1.8, width=0.6),
    ]
    recording = read(as_text(rows[:5] + others + rows[5:]) + "P2,1,100,pedestrian,1,2,0,0\n")
    assert_holds(recording, rows)
    assert recording.repairs == {"pedestrian_rows": 5}


def test_a_file_of_pedestrians_is_refused():
    assert "only pedestrians" in refusal([walker(1), walker(2)])


def test_duplicates_are_dropped_if_they_agree(rows):
    recording = read(rows + rows[3:7] + rows[3:4])
    assert_holds(recording, rows)
    assert recording.repairs == {"duplicate_rows": 5}
    message = refusal([*rows, rows[3] | {"vy": "0.5"}])
    assert f"line {len(rows) + 2}, column vy" in message and "on line 5" in message
    others = [rows[3] | {"vy": "0.5"}, rows[3] | {"vy": "0.6"}, rows[4], rows[9] | {"x": "1000"}]
    assert "rows conflict like this in 2 places" in refusal(rows + others)


@pytest.mark.parametrize(
    "label", [{"frame_id": 40}, {"frame_id": ""}, {"timestamp_ms": 410}, {"agent_type": "truck"}]
)
def test_duplicates_under_another_label_are_counted_apart(label):
    rows = car(range(1, 30))
    repeated = [*rows, rows[3] | label, rows[3], rows[5] | {"agent_type": " Car"}]
    for order in (repeated, repeated[::-1]):
        recording = read(order)
        assert_holds(recording, rows)
        assert recording.repairs == {"conflicting_rows": 1, "duplicate_rows": 2}


@settings(max_examples=40)
@given(
    renamed=st.sets(st.sampled_from(["track_id", *MEASURES]), min_size=1),
    timed=st.booleans(),
    delimiter=st.sampled_from(",;\t|"),
    top=st.sampled_from(["", "Drone 2, morning\n\n"]),
)
def test_a_header_with_other_names_is_told_what_it_lacks_and_has(renamed, timed, delimiter, top):
    renamed = renamed | (set() if timed else {"frame_id", "timestamp_ms", "agent_type"})
    rows = [{f"My{k}" if k in renamed else k: x for k, x in row.items()} for row in car(range(5))]
    lacks, has, _ = refusal(top + as_text(rows, delimiter=delimiter)).split("; ")
    missing = lacks.partition("has no column ")[2].replace(" (or", ",")
    assert set(missing.replace(")", "").split(", ")) == renamed - {"agent_type"}
    assert has == "its header has " + ", ".join(map(repr, rows[0]))


def test_a_header_with_no_known_name_is_found_above_its_units():
    text = "Site A\nid,time,east,north\n-,s,m,m\n1,0.1,900.0,1000.0\n"
    message = refusal(text)
    assert "has no column track_id, timestamp_ms (or frame_id), x, y, vx, vy, psi_rad," in message
    assert "its header has 'id', 'time', 'east', 'north';" in message
    assert "with commas, semicolons, tabs or |" in refusal(text.replace(",", " "))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame, index: 0,
        lambda frame, index: "",
        lambda frame, index: index,
        lambda frame, index: 3 * frame,
        lambda frame, index: frame // 2,
        lambda frame, index: frame + (index == 7),
        lambda frame, index: "#REF!" if index == 7 else frame,
    ],
)
def test_timestamps_overrule_frame_id(rows, spoil):
    stated = [spoil(int(row["frame_id"]), index) for index, row in enumerate(rows)]
    recording = read([row | {"frame_id": frame} for row, frame in zip(rows, stated, strict=True)])
    assert_holds(recording, rows)
    wrong = sum(str(frame) != row["frame_id"] for row, frame in zip(rows, stated, strict=True))
    assert recording.repairs == {"renumbered_rows": wrong}


@pytest.mark.parametrize("absent", ["frame_id", "timestamp_ms", "agent_type"])
def test_one_clock_is_enough_and_the_type_is_optional(rows, absent):
    assert_holds(read(as_text(rows, [name for name in rows[0] if name != absent])), rows)


@settings(max_examples=60)
@given(
    spans=st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 30)), max_size=3),
    first=st.integers(0, 3000),
    step=st.sampled_from([100, 100.1, 40, 200]),
    digits=st.sampled_from([0, 1]),
    origin=st.sampled_from([None, 0, -250, 1.7e12]),
)
def test_frames_survive_any_steady_clock(spans, first, step, digits, origin):
    """An origin of None stands for a frame_id that is of no use."""
    rows = car(range(first, first + 200), id=50)
    for index, (start, length) in enumerate(spans):
        rows += car(range(start, start + length), id=3 * index)
    timed = [
        row
        | {"timestamp_ms": round((origin or 0) + step * row["frame_id"], digits)}
        | ({"frame_id": 1} if origin is None else {})
        for row in rows
    ]
    assert_holds(read(timed), rows, dt=round(step / 1000, 4))


def test_a_wobbling_clock_gives_round_steps(rows):
    wobble = random.Random(0).randint
    timed = [row | {"timestamp_ms": int(row["timestamp_ms"]) + wobble(-5, 5)} for row in rows]
    assert_holds(read(timed), rows)
    assert_holds(read([row | {"frame_id": 0} for row in timed]), rows)


def test_frames_start_at_1_if_only_a_calendar_time_is_known():
    rows = car(range(1, 9))
    timed = [row | {"frame_id": "", "timestamp_ms": 1.7e12 + row["timestamp_ms"]} for row in rows]
    assert_holds(read(timed), rows)


def test_a_single_row_is_a_recording():
    assert_holds(read(car([17])), car([17]))


def test_a_gap_of_a_second_is_interpolated_and_a_longer_one_refused():
    turning = np.angle(np.exp(1j * np.linspace(3.0, 3.3, 30)))  # through pi
    rows = car(range(1, 31), speed=-5.0, heading=turning)
    recording = read(rows[:10] + rows[20:])
    assert (recording.rows, recording.repairs) == (20, {"interpolated_rows": 10})
    np.testing.assert_allclose(recording.tracks[0].position[:, 0], [row["x"] for row in rows])
    np.testing.assert_allclose(recording.tracks[0].heading, turning)
    message = refusal(rows[:10] + rows[21:])
    assert "line 12, column timestamp_ms: vehicle 1 is missing for 1.1 s" in message


STOP_AND_REVERSE = np.repeat([5.0, 2.0, 0.0, -0.5, 0.0, 2.0, 5.0], 6)


@pytest.mark.parametrize("speed", [STOP_AND_REVERSE, STOP_AND_REVERSE / 2])
@pytest.mark.parametrize("flipped", [[], [0], range(10, 26), range(30, 42), range(42)])
def test_flipped_headings_are_turned_and_reversals_left(speed, flipped):
    heading = np.where(np.isin(np.arange(42), flipped), 0.1 - np.pi, 0.1)
    recording = read(car(range(42), speed=speed, heading=heading))
    np.testing.assert_allclose(recording.tracks[0].heading, 0.1)
    assert recording.repairs.get("flipped_headings", 0) == len(flipped)


def test_a_parked_car_keeps_its_usual_heading():
    recording = read(car(range(5), speed=0.0, heading=[2 - np.pi, 2, 2, 2 - np.pi, 2]))
    np.testing.assert_allclose(recording.tracks[0].heading, 2)


def test_a_size_that_wavers_becomes_its_median():
    rows = car(range(5))
    recording = read([rows[0] | {"length": 4.6}, *rows[1:]])
    assert_holds(recording, rows)
    assert recording.repairs == {"resized_rows": 1}


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("x", "NaN", "not a number"),
        ("vy", "-inf", "not a number"),
        ("psi_rad", "", "empty"),
        ("y", "1_000", "not a number"),
        ("y", "1,001", "ambiguous"),
        ("y", "1.001.445", "ambiguous"),
        ("vx", "0,5", "ambiguous"),
        ("x", "1e8", "to 10,000,000"),
        ("x", "100.1", "jumps"),
        ("length", "0", "from 0.1"),
        ("length", "12", "elsewhere"),
        ("track_id", "P1", "whole number"),
        ("track_id", "3.5", "whole number"),
        ("timestamp_ms", "10050", "between frames"),
        ("timestamp_ms", "10030", "between frames"),
        ("timestamp_ms", "1e9", "limit of 200,000"),
    ],
)
def test_a_bad_cell_is_refused_by_line_and_column(rows, column, cell, cause):
    rows[5][column] = cell
    message = refusal("A title\n\n" + as_text(rows))
    assert f"line 9, column {column}: " in message and cause in message


def test_a_point_among_decimal_commas_is_refused(rows):
    text = as_text(rows, delimiter=";").replace(".", ",")
    y = rows[0]["y"].replace(".", ",")
    assert "line 2, column y: '1.001' is ambiguous" in refusal(text.replace(y, "1.001", 1))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: "", "is empty"),
        (lambda text: text.partition("\n")[0], "a header and no rows"),
        (lambda text: text.partition("\n")[2], "no header"),
        (lambda text: b"PK\x03\x04\0\0" + text.encode(), "not a text file"),
        (lambda text: text.replace("psi_rad", "psi_deg"), "no column psi_rad"),
        (lambda text: text.replace("agent_type", "X"), "line 1, column x: the header has it twice"),
        (lambda text: text.replace(".", ","), "line 2, column 12: the row has"),
        (lambda text: text.replace("car", '"car', 1), "line 2: this is not CSV"),
        (lambda text: text[:-10], "line 10, column length: the cell is empty, or the file is cut"),
        (lambda text: text.replace("00,car", ",car"), "1 ms apart"),
    ],
)
def test_a_damaged_file_is_refused(spoil, cause):
    assert cause in refusal(spoil(as_text(car(range(1, 10))).replace("4.5,1.8", "4.50,1.80")))


def test_a_folder_or_a_missing_file_is_refused():
    with pytest.raises(ValueError, match="is a folder"):
        read_recordings(".")
    with pytest.raises(ValueError, match=r"cannot read nothing\.csv: No such file"):
        read_recordings("nothing.csv")


def test_limits(monkeypatch):
    with FILE.open("wb") as file:
        file.truncate(cells.MAX_BYTES + 1)  # sparse
    with pytest.raises(ValueError, match="limit of 250 MB"):
        read_recordings(FILE)
    assert "limit of 2,000,000 rows" in refusal("1\n" * 2_000_002)
    crowd = [row for id in range(201) for row in car([1, 2], id=id)]
    assert "201 vehicles are present at once" in refusal(crowd)
    assert len(read(crowd[2:] + car([3], id=0)).tracks) == 201
    assert read(car([1, 2]) + car([200_000], id=2)).last_frame == 200_000
    assert "line 4, column timestamp_ms" in refusal(car([1, 2]) + car([200_001], id=2))
    assert "line 4, column x" in refusal([*car([1, 2]), car([1], id=2)[0] | {"x": 20_000}])
    monkeypatch.setattr(cleaning, "MAX_ROWS", 10)
    assert "once its gaps are filled" in refusal(car([1, 2, 3, 11]))


@settings(max_examples=300)
@given(
    edits=st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 60),
            st.sampled_from([*'\0\n\r"#-.,;09e ', "", "1e308", "nan", "\u00b2", "\ufeff"]),
        ),
        min_size=1,
        max_size=3,
    )
)
@pytest.mark.filterwarnings("error")
def test_any_damage_gives_sound_tracks_or_one_line(edits):
    text = as_text(car(range(1, 6)) + car(range(3, 7), id=4))
    for place, removed, added in edits:
        start = int(place * len(text))
        text = text[:start] + added + text[start + removed % 31 // 4 :]
    try:
        recording = read(text)
    except ValueError as error:
        assert str(error).startswith(FILE.name) and "\n" not in str(error)
        return
    assert 0.01 <= recording.dt <= 1
    for track in recording.tracks:
        assert np.isfinite(np.column_stack([track.position, track.velocity, track.heading])).all()

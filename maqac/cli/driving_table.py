"""The tables in which `maqac eval` sets a driver beside the baselines."""

import math
from typing import Any

Drivers = dict[str, dict[str, Any]]

# Each score's heading and format, in the order of the columns.
_OUTCOMES = {
    "completed": ("Completed", "{:.1%}"),
    "collided": ("Collided", "{:.1%}"),
    "timed_out": ("Timed out", "{:.1%}"),
}
_FIGURES = {
    "distance_m": ("Distance, m", "{:.1f}"),
    "rmse_10s_m": ("RMSE at 10 s, m", "{:.2f}"),
}
_STYLE = {
    "speed_m_s": ("Speed, m/s", "{:.2f}"),
    "speed_error_m_s": ("Speed error, m/s", "{:.2f}"),
    "acceleration_jsd": ("Acceleration JSD", "{:.3f}"),
}
_IN_EPISODES = _OUTCOMES | {
    "success": ("Success", "{:.1%}"),
    "rmse_10s_m": ("RMSE, 10 s", "{:.2f} m"),
    "acceleration_jsd": ("Accel. JSD", "{:.3f}"),
}


def print_episodes(drivers: Drivers) -> None:
    _print_table(drivers, _IN_EPISODES)
    if math.isnan(drivers["policy"]["rmse_10s_m"]):
        print("n/a: no car was recorded for 10 s within an episode")
    print(
        "\nSuccess also counts cars that were still on the road when their episode ended.\n"
        "Add --each-car to drive every car to its end."
    )


def print_drives(drivers: Drivers) -> None:
    """In three tables, so that the intervals fit in 80 columns."""
    for columns in (_OUTCOMES, _FIGURES, _STYLE):
        _print_table(drivers, columns)
    print("\nIn brackets are 95% intervals over the cars.")
    if math.isnan(drivers["policy"]["rmse_10s_m"]):
        print("n/a: no car was recorded for 10 s")


def _print_table(drivers: Drivers, columns: dict[str, tuple[str, str]]) -> None:
    rows = [["Driver", *(heading for heading, _ in columns.values())]]
    for name, scores in drivers.items():
        cells = (_cell(scores, key, form) for key, (_, form) in columns.items())
        rows.append([name.replace("_", " "), *cells])
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    print()
    for name, *row in rows:
        print("  ".join([name.ljust(first), *map(str.rjust, row, others)]))


def _cell(scores: dict[str, Any], key: str, form: str) -> str:
    if math.isnan(scores[key]):
        return "n/a"
    ends = [*scores["intervals"][key].values()] if "intervals" in scores else [math.nan]
    shown = ", ".join(form.format(end).removesuffix("%") for end in ends)
    return form.format(scores[key]) + ("" if math.isnan(ends[0]) else f" [{shown}]")

"""The file of runs, what is skipped, and the tables. Nothing is trained."""

import argparse
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

SCRIPTS = Path(__file__).parent.parent / "scripts"
RECORD = Path("runs.json")


@pytest.fixture
def parts(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    from benchmarks import bench, discrete, discrete_report, records, suites

    def run(learner, seed, *curve, task="smax-3m", minutes=2.0):
        job = records.Job(task, learner, "", seed, minutes, 2)
        return records.Run(job, [[seconds, score, 1000] for seconds, score in curve], 1.5)

    return SimpleNamespace(
        bench=bench,
        discrete=discrete,
        report=discrete_report,
        records=records,
        suites=suites,
        run=run,
    )


@pytest.fixture
def measure(parts, monkeypatch):
    """Runs the measure with these flags, and gives its results and the commands that it started."""
    commands, finished = [], parts.bench.Finished("", 1, 2 * 10**9)

    class Pretending(parts.bench.Bench):
        def ours(self, worker, tasks):
            return dict.fromkeys(tasks, "vdn")

        def missing(self, venv):
            return ""

        def train(self, name, *flags):
            commands.append(" ".join(map(str, flags)))
            if "qmix" in flags:
                raise ChildProcessError("out of memory")
            return [{"wall_time": 9.04, "eval_win": 0.5, "eval_return": -6, "step": 64}], finished

        def run_peer(self, venv, script, *arguments):
            commands.append(" ".join(map(str, arguments)))
            return [[100, 0.25, 32]], finished

    def measure(flags):
        parts.suites.add_arguments(parser := argparse.ArgumentParser(), [parts.discrete.SUITE])
        commands.clear()
        chosen = parser.parse_args(["--record", str(RECORD), *flags.split()])
        return parts.suites.measure(
            Pretending(Path(), Path(), 1), chosen, parts.discrete.SUITE
        ), commands

    monkeypatch.setattr(parts.suites, "usable_cores", lambda: 2)
    monkeypatch.setattr(parts.suites, "cpu", lambda: "Z80")
    return measure


def test_runs_are_recorded_and_never_repeated(measure):
    flags = "--tasks smax-3m mpe-simple-spread --learners default vdn jaxmarl-mappo --seeds 1"
    assert measure(flags)[1] == [
        "--env smax-3m --algo vdn --seed 1 --minutes 2.0 --eval-episodes 256",
        "--env mpe-simple-spread --algo vdn --seed 1 --minutes 5.0 --eval-episodes 256 "
        "--env-option action_type=continuous --env-option signed_actions=true",
        "mappo 3m 1 120.0",
    ]
    spread, _, ours = json.loads(RECORD.read_text())["runs"]
    job = {"task": "smax-3m", "learner": "vdn", "settings": "", "seed": 1, "minutes": 2, "cores": 2}
    assert ours == job | {"peak_gigabytes": 2, "cpu": "Z80", "seconds": 1, "curve": [[9, 0.5, 64]]}
    assert spread["curve"] == [[9, -6, 64]]
    assert Path("discrete.png").read_bytes().startswith(b"\x89PNG")
    assert measure(flags)[1] == []
    assert len(measure(f"{flags} 2")[1]) == 3
    commands = measure(f"{flags} --set share_actor=False n_step=3")[1]
    assert [x.endswith("--n-step=3 --no-share-actor") for x in commands] == [True, True]


def test_a_failed_run_is_reported_and_not_recorded_and_the_rest_go_on(measure, parts):
    results, _ = measure("--tasks smax-3m --learners qmix vdn --seeds 1")
    assert results[-1].note == "failed: out of memory"
    assert [run.job.learner for run in parts.records.read(RECORD)] == ["vdn"]


def test_a_run_that_another_process_is_at_is_left_to_it(measure, parts):
    with parts.records.claim(RECORD, parts.run("vdn", 1).job) as is_free:
        assert is_free
        (command,) = measure("--tasks smax-3m --learners vdn --seeds 1 2")[1]
    assert "--seed 2" in command


def test_writers_side_by_side_lose_no_run(parts):
    runs = [parts.run("vdn", seed, (1, 0.5)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: parts.records.add(RECORD, run), runs))
    assert parts.records.read(RECORD) == runs
    assert list(Path().glob("*runs.json*")) == [RECORD]


@pytest.mark.parametrize(
    ("text", "problem"), [("[]", "is not a file of"), ('{"format_version": 3}', "version 3")]
)
def test_another_file_is_refused_and_left_alone(parts, text, problem):
    RECORD.write_text(text)
    with pytest.raises(ValueError, match=problem):
        parts.records.add(RECORD, parts.run("vdn", 1))
    assert RECORD.read_text() == text


def test_a_file_of_version_1_is_read_and_added_to(parts):
    line = (
        '{"task": "smax-3m", "learner": "qmix", "settings": "", "seed": 1, "minutes": 2.0, '
        '"cores": 2, "peak_gigabytes": 1.5, "curve": [[55.5, 0.25, 1000]]}'
    )
    RECORD.write_text(f'{{"format_version": 1, "runs": [\n{line}\n]}}\n')
    parts.records.add(RECORD, new := parts.run("vdn", 1))
    assert parts.records.read(RECORD) == [parts.run("qmix", 1, (55.5, 0.25)), new]
    assert RECORD.read_text().startswith(f'{{"format_version": 2, "runs": [\n{line},\n')


def test_the_published_runs_are_read(parts):
    assert "`smax-3m`" in parts.report.tables(
        parts.records.read(SCRIPTS.parent / "docs/discrete.json")
    )


def test_a_run_may_be_limited_by_steps(measure):
    results, (command,) = measure("--tasks smax-3m --learners vdn --seeds 1 --steps 6e4")
    assert "--steps 60000 --eval" in command
    assert results[0].met is None
    assert "| `smax-3m` | 60,000 steps | 2 | 50% |" in Path("discrete.md").read_text()


def test_the_tables_and_verdicts(parts):
    run = parts.run
    runs = [
        run("vdn", 1, (5, 0), (12, 0.5), (118, 1)),
        run("vdn", 2, (5, 0), (12, 0.1), (18, 0.4), (118, 0.94)),
        run("vdn", 3, (6, 0.3), (118, 0.97)),
        run("jaxmarl-mappo", 1, (60, 0.9), (110, 0.3)),
        run("jaxmarl-pqn-vdn", 1),
        run("masac", 1, (50, -5.25), task="mpe-simple-spread", minutes=1.0),
    ]
    assert parts.report.tables(runs).splitlines() == [
        "| Task | Minutes | Cores | masac | vdn | jaxmarl-mappo | jaxmarl-pqn-vdn |",
        "|---|---|---|---|---|---|---|",
        "| `smax-3m` | 2 | 2 |  | 97% (100%, 94%, 97%) | 30% | no update |",
        "| `mpe-simple-spread` | 1 | 2 | -5.25 |  |  |  |",
        "",
        "| Task | Minutes | Cores | Peer | Its score | Learner | Seconds to it | Share |",
        "|---|---|---|---|---|---|---|---|",
        "| `smax-3m` | 2 | 2 | jaxmarl-mappo | 30% | vdn | 12, 18, 6 | 0.15 |",
        "| `smax-3m` | 2 | 2 | jaxmarl-pqn-vdn | 0% | vdn | 12, 12, 6 | 0.10 |",
    ]
    assert [x.met for x in parts.report.results(runs)] == [True, None, True, True]
    assert parts.report.draw(runs).startswith(b"\x89PNG")
    beaten = parts.report.results([runs[1], run("jaxmarl-mappo", 1, (110, 0.99))])[-1]
    assert (beaten.ours, beaten.met) == (None, False)

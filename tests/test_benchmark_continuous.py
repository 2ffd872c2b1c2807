"""The commands, record and table of the `continuous` measure, and HARL's env. Nothing trains."""

import argparse
import dataclasses
import importlib
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

SCRIPTS = Path(__file__).parent.parent / "scripts"
RECORD = Path("runs.json")
XEON = "Intel(R) Xeon(R) Processor @ 2.00GHz"
HOPPER = "mamujoco-hopper-3x1"


@pytest.fixture
def parts(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    names = [
        "bench",
        "continuous",
        "continuous_report",
        "continuous_tasks",
        "peer_harl",
        "records",
        "suites",
    ]
    return SimpleNamespace(**{x: importlib.import_module(f"benchmarks.{x}") for x in names})


@pytest.fixture
def seeds(parts):
    """The runs of one learner, with these final scores."""

    def seeds(*scores, task=HOPPER, learner="masac", first=901, minutes=5.0, cores=2, steps=None):
        jobs = (
            parts.records.Job(
                task, learner, "", first + i, None if steps else minutes, cores, steps
            )
            for i in range(len(scores))
        )
        return [
            parts.records.Run(job, [[9, 0, 0], [80, 1, 1000 * (i + 1)]], 1, XEON, 90, score, 800)
            for i, (job, score) in enumerate(zip(jobs, scores, strict=True))
        ]

    return seeds


@pytest.fixture
def measure(parts, monkeypatch):
    """Runs the measure with these flags, and gives its results and the commands that it started."""
    commands, finished = [], parts.bench.Finished("", 330, 2 * 10**9)

    class Pretending(parts.bench.Bench):
        def ours(self, worker, tasks):
            return dict.fromkeys(tasks, "masac")

        def missing(self, venv):
            return ""

        def train(self, name, *flags):
            commands.append(" ".join(map(str, flags)))
            figures = {"eval_return": 12.34, "eval_score": 0.25}
            return [{"wall_time": i, "step": 100 * i} | figures for i in range(13)], finished

        def evaluate(self, name, episodes):
            commands.append(f"eval {name} {episodes}")
            return {
                "return_mean": None if "matd3" in name else 56.78,
                "score": 0.5,
                "length_mean": 99,
            }

        def run_peer(self, venv, script, *arguments):
            commands.append(" ".join(map(str, arguments)))
            return {"curve": [[301, 7, 64]], "return_mean": 8, "length_mean": 20}, finished

    def measure(flags, record=("--record", str(RECORD))):
        suite = parts.continuous.SUITE
        parts.suites.add_arguments(parser := argparse.ArgumentParser(), [suite])
        commands.clear()
        chosen = parser.parse_args(
            [*record, *flags.split()], argparse.Namespace(measures=[suite.name])
        )
        parts.suites.prepare_record(chosen, suite)
        return parts.suites.measure(Pretending(Path(), Path(), 1), chosen, suite), commands

    monkeypatch.setattr(parts.suites, "usable_cores", lambda: 2)
    Path("cpuinfo").write_text(
        f"processor\t: 0\nmodel\t\t: 85\nmodel name\t: {XEON}\nflags\t: fpu\n"
    )
    monkeypatch.setattr(parts.suites, "_CPU_DESCRIPTION", Path("cpuinfo"))
    return measure


def test_a_run_is_scored_apart_and_recorded_once_with_a_short_curve(measure):
    flags = "--tasks mamujoco-humanoid-9-8 mujoco-ant --seeds 1"
    evaluation = "--eval-episodes 3 --eval-every 200000"
    assert measure(flags)[1] == [
        f"--env mamujoco-humanoid-9-8 --algo masac --seed 1 --minutes 30.0 {evaluation} "
        "--env-option agent_obsk=full",
        "eval mamujoco-humanoid-9-8-masac-seed1 20",
        f"--env mujoco-ant --algo masac --seed 1 --minutes 5.0 {evaluation}",
        "eval mujoco-ant-masac-seed1 20",
        "humanoid-9-8 1 1800.0 6 3 20",
    ]
    peer, ours, scored = json.loads(RECORD.read_text())["runs"]
    assert ours == {
        **{"task": "mamujoco-humanoid-9-8", "learner": "masac", "settings": "", "seed": 1},
        **{"minutes": 30, "cores": 2, "peak_gigabytes": 2, "cpu": XEON, "seconds": 330},
        **{"final_score": 56.8, "final_length": 99},
        "curve": [[i, 12.3, 100 * i] for i in range(0, 13, 2)],
    }
    assert (scored["final_score"], scored["curve"][-1]) == (0.5, [12, 0.25, 1200])
    assert (peer["final_score"], peer["seconds"]) == (8, 301)
    assert Path("continuous.png").read_bytes().startswith(b"\x89PNG")
    assert measure(flags)[1] == []


def test_each_task_gets_the_seeds_of_its_target(measure, parts):
    measure(f"--tasks {HOPPER} mujoco-ant --learners hasac")
    found = [run.job.seed for run in parts.records.read(RECORD)]
    assert found == [901, 902, 903, 904, 905, 901, 902, 903]


def test_steps_take_the_place_of_minutes_but_not_for_the_peer(measure, parts):
    flags = f"--tasks {HOPPER} --seeds 1"
    results, (command, _) = measure(f"{flags} --steps 6e5")
    assert command.endswith("--seed 1 --steps 600000 --eval-episodes 3 --eval-every 100000")
    assert (results[-1].name, results[-1].note[:7]) == ("harl-hasac", "skipped")
    assert measure(f"{flags} --steps 600000")[1] == []
    assert len(measure(f"{flags} --learners masac")[1]) == 2
    limits = [(run.job.minutes, run.job.steps) for run in parts.records.read(RECORD)]
    assert limits == [(None, 600_000), (5, None)]


def test_a_run_without_a_final_score_has_failed(measure):
    results, _ = measure(f"--tasks {HOPPER} --seeds 1 --learners matd3")
    assert results[-1].note == "failed: its final score is not a number"
    assert not RECORD.exists()


@pytest.mark.parametrize("flags", ["0", "1.5", "inf", "nan", "many", "9 --minutes 1"])
def test_a_bad_limit_is_refused(measure, capsys, flags):
    with pytest.raises(SystemExit):
        measure(f"--steps {flags}")
    assert "--steps" in capsys.readouterr().err.splitlines()[-1]


def test_a_task_of_another_measure_is_refused(python):
    process = python(SCRIPTS / "benchmark.py", "continuous", "--tasks", "smax-3m", wait=False)
    assert "unknown task 'smax-3m'; choose from mamujoco-" in process.communicate()[1]
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("continuous-report --record typo.json", "typo.json does not exist"),
        ("continuous-report", "runs/continuous.json does not exist"),
        ("continuous --record file/runs.json", "cannot make the folder of file/runs.json"),
    ],
)
def test_a_record_that_will_not_do_is_refused_at_once(python, words, cause):
    Path("file").touch()
    process = python(SCRIPTS / "benchmark.py", *words.split(), wait=False)
    assert cause in process.communicate()[1]
    assert (process.returncode, Path("runs").exists()) == (2, False)


def test_the_same_command_finds_its_runs_again_without_a_record_named(measure, parts):
    flags = f"--tasks {HOPPER} --seeds 1 --learners masac"
    assert len(measure(flags, record=())[1]) == 2
    assert measure(flags, record=())[1] == []
    assert len(parts.records.read(Path("runs/continuous.json"))) == 1


@pytest.mark.parametrize(
    ("name", "recorded"), [("AMD EPYC", "AMD EPYC 25/17"), ("AMD EPYC 7B13", "AMD EPYC 7B13")]
)
def test_a_cpu_that_gives_only_its_brand_gets_its_numbers(parts, monkeypatch, name, recorded):
    Path("cpuinfo").write_text(f"cpu family\t: 25\nmodel\t\t: 17\nmodel name\t: {name}\n" * 2)
    monkeypatch.setattr(parts.suites, "_CPU_DESCRIPTION", Path("cpuinfo"))
    assert parts.suites.cpu() == recorded


def test_the_table(parts, seeds):
    runs = seeds(20, learner="harl-hasac") + seeds(3100, 3400, 3500, 3600, 9000)
    runs += seeds(0.75, 0.85, task="mujoco-ant", first=902, cores=1, steps=2000)
    assert parts.continuous_report.tables(runs).splitlines() == [
        "| Task | Learner | CPU, cores | Minutes | Steps | IQM | By seed | Length | Target "
        "| Outcome |",
        "|---" * 10 + "|",
        f"| `{HOPPER}` | masac | Intel Xeon 2.00GHz, 2 | **5** | 3,000 | 3,500 "
        "| 3,100 / 3,400 / 3,500 / 3,600 / 9,000 | 800 | 3,400 in 5 minutes, no seed under 3,000 "
        "| met |",
        f"| `{HOPPER}` | harl-hasac | Intel Xeon 2.00GHz, 2 | **5** | 1,000 | 20.0 | 20.0 | 800 "
        "|  |  |",
        "| `mujoco-ant` | masac | Intel Xeon 2.00GHz, 1 | 1.5 | **2,000** | 0.800 "
        "| 0.750 / 0.850 (902, 903) | 800 | 0.8 in 5 minutes | too few seeds |",
    ]


@pytest.mark.parametrize(
    ("scores", "conditions", "met", "outcome"),
    [
        ([3400] * 5, {}, [True, True], "met"),
        ([3399] * 5, {}, [False, True], "**missed**"),
        ([3500] * 4 + [2999], {}, [True, False], "**missed**"),
        ([3500] * 4, {}, [None, None], "too few seeds"),
        ([3500] * 5, {"cores": 1}, [None, None], "reached"),
        ([10] * 5, {"minutes": 4.0}, [None, None], "**not reached**"),
        ([3500] * 5, {"steps": 10**6}, [None, None], "reached"),
        ([3500] * 5, {"minutes": 6.0}, [None, None], "reached, with more time or cores"),
        ([3500] * 5, {"cores": 3}, [None, None], "reached, with more time or cores"),
    ],
)
def test_a_target_is_judged_under_its_own_conditions(
    parts, seeds, scores, conditions, met, outcome
):
    runs = seeds(*scores, **conditions)
    assert [x.met for x in parts.continuous_report.results(runs)] == met
    assert parts.continuous_report.tables(runs).endswith(f"| {outcome} |\n")


@pytest.mark.parametrize(("fastest", "outcome"), [(300, "reached"), (301, "time or cores")])
def test_steps_are_in_time_if_the_fastest_seed_was(parts, seeds, fastest, outcome):
    times = zip(seeds(*[3500] * 5, steps=10**6), [900, 900, fastest, 900, 900], strict=True)
    runs = [dataclasses.replace(run, seconds=seconds) for run, seconds in times]
    assert parts.continuous_report.tables(runs).endswith(f" {outcome} |\n")


def test_other_settings_have_no_target(parts, seeds):
    runs = [dataclasses.replace(x, job=x.job._replace(settings="a=1")) for x in seeds(*[3500] * 5)]
    assert [x.at_least for x in parts.continuous_report.results(runs)] == [None]


def test_a_baseline_has_no_target(parts, seeds):
    runs = seeds(10, 20, 60, learner="matd3")
    for task in parts.continuous_tasks.SCORED:
        runs += seeds(0.5, 0.5, 0.5, task=task, learner="matd3")
    found = parts.continuous_report.results(runs)
    assert [(x.ours, x.at_least) for x in found] == [(30, None)] + [(0.5, None)] * 8


def test_the_mean_score_needs_all_seven_tasks(parts, seeds):
    def means(runs):
        found = parts.continuous_report.results(runs)
        return [(round(x.ours, 6), x.met) for x in found if x.name.startswith("Mean")]

    first, *rest = parts.continuous_tasks.SCORED
    six = [run for task in rest for run in seeds(1, 1, 1, task=task)]
    assert means(six) == []
    assert means(six + seeds(0.55, 0.65, 0.75, task=first)) == [(0.95, True)]
    assert means(six + seeds(0.65, task=first)) == [(0.95, None)]
    by_steps = [seeds(1, task=task, steps=100 + i)[0] for i, task in enumerate(rest)]
    by_steps += seeds(0.3, task=first, steps=20) + seeds(0, task=first, steps=10, first=1)
    assert means(by_steps) == [(0.9, None)]
    assert means(by_steps + seeds(1, 1, 1, task=first, steps=15)) == [(1, None)]
    longer = seeds(0.3, 0.3, 0.3, task=first, steps=10**9)
    assert means(six + longer) == [(0.9, None)]
    assert means(six + longer + seeds(1, 1, 1, task=first)) == [(1, True)]


def test_the_peer_has_every_split_with_each_actuator_once(parts):
    tasks = parts.continuous_tasks
    splits = [id.removeprefix("mamujoco-") for id in tasks.TASKS if id not in tasks.SCORED]
    assert splits == list(parts.peer_harl.SPLITS)
    for split in splits:
        if split != "swimmer-10x2":  # which would write into Gymnasium-Robotics' own folder
            team = parts.peer_harl.Team(split)
            actuators = sorted(index for part in team.parts for index in part)
            assert actuators == list(range(team.robot.action_space.shape[0]))
            if "x" in (shape := split.rpartition("-")[2].removesuffix("d")):
                assert f"{team.n_agents}x{team.action_space[0].shape[0]}" == shape


@pytest.mark.parametrize(
    ("split", "names", "is_cut_short"),
    [("walker-2x3", ("Walker2d", "2x3"), False), ("pusher-3p", ("Pusher", "3p"), True)],
)
def test_the_peer_plays_an_episode_of_gymnasium_robotics(parts, split, names, is_cut_short):
    from gymnasium_robotics import mamujoco_v1

    team, env = parts.peer_harl.Team(split).seeded(3), mamujoco_v1.parallel_env(*names)
    env.reset(seed=3)
    rng = np.random.default_rng(0)
    while env.agents:
        actions = rng.uniform(-1, 1, (team.n_agents, *team.action_space[0].shape))
        sizes = {agent: env.action_space(agent).shape[0] for agent in env.agents}
        rewards = env.step({x: actions[i, :n] for i, (x, n) in enumerate(sizes.items())})[1]
        obs, states, paid, ends, notes, _ = team.step(actions)
        assert paid == [[reward] for reward in rewards.values()]
        assert ends == [not env.agents] * team.n_agents
    assert notes[0]["bad_transition"] == is_cut_short
    for seen, x in [(states[1], env.state()), (obs[1], [*env.state(), *np.eye(team.n_agents)[1]])]:
        np.testing.assert_allclose(seen, (x - np.mean(x)) / np.std(x))

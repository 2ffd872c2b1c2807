"""Wins against wall time on SMAX, and the return on simple spread, for us and for JaxMARL."""

from benchmarks import discrete_report, suites
from benchmarks.bench import Bench
from benchmarks.discrete_tasks import PEERS, TASKS, is_battle
from benchmarks.records import Job, Run

_EPISODES = 256


def _run(bench: Bench, job: Job) -> Run:
    metric = "eval_win" if is_battle(job.task) else "eval_return"
    return suites.train(bench, job, TASKS[job.task], metric, "--eval-episodes", _EPISODES)


def _run_peer(bench: Bench, job: Job) -> Run:
    arguments = PEERS[job.learner], job.task.removeprefix("smax-"), job.seed, 60 * job.minutes
    return suites.run_of(job, *bench.run_peer("jaxmarl", "jaxmarl_wins", *arguments))


SUITE = suites.Suite(
    "discrete",
    TASKS,
    _run,
    peers=PEERS,
    peer_venv="jaxmarl",
    peers_play=is_battle,
    run_peer=_run_peer,
    reporter=discrete_report,
)

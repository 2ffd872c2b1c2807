"""The tasks of the `discrete` measure, and its peers."""

from benchmarks.tasks import Task

TASKS = {
    "smax-3m": Task(2, 0.95),
    "smax-2s3z": Task(2, 0.95),
    "smax-3s5z": Task(2, 0.95),
    "smax-5m_vs_6m": Task(5, 0.9),
    "smax-10m_vs_11m": Task(15, 0.9),
    "smax-3s_vs_5z": Task(15, 0.9),
    "smax-6h_vs_8z": Task(15, 0.9),
    "smax-3s5z_vs_3s6z": Task(15, 0.8),
    "smax-smacv2_5_units": Task(15, 0.8),
    "smax-smacv2_10_units": Task(15, 0.7),
    "smax-27m_vs_30m": Task(15, None),
    "smax-smacv2_20_units": Task(15, None),
    # Mava's simple_spread_3ag, the task of Sable's table, sums the agents' mean reward, as our
    # return does, over the same 26 steps. Its actions span [-1, 1], not the env's [0, 1].
    "mpe-simple-spread": Task(5, -5.5, {"action_type": "continuous", "signed_actions": "true"}),
}

# JaxMARL's learners, each with its name for `peer_jaxmarl_wins.py`. They play SMAX alone.
PEERS = {"jaxmarl-mappo": "mappo", "jaxmarl-pqn-vdn": "pqn-vdn"}


def is_battle(task: str) -> bool:
    """Whether its score is the share of battles won, and not the return."""
    return task.startswith("smax-")

"""How a callback ends a run."""


class StopTraining(Exception):
    """Raise this in the `callback` of `maqac.train` to end the run before its limit.

    The run saves a checkpoint, draws its curve and returns its result, and can be resumed.
    A `reason` is printed with the run's last message.
    """

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)

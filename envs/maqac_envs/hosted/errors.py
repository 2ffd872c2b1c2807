"""The failure of an outside env."""

import traceback


class HostEnvError(RuntimeError):
    """An env on the host has raised, or its process has died. A note holds its traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


def env_failure(error: BaseException) -> HostEnvError:
    failure = HostEnvError(f"the env raised {type(error).__name__}: {error}")
    failure.add_note("".join(traceback.format_exception(error)).rstrip())
    return failure

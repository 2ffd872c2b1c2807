"""The Flax modules that the learners train. None of them is public API yet."""

__all__: list[str] = []

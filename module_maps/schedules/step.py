"""Multiplies the rate by `gamma` at each of `milestones`, or else once in `every`.

Both are numbers of steps, or shares of the run.
"""

from pydantic import NonNegativeFloat

from trainer import Length, Progress


def step(
    progress: Progress,
    *,
    milestones: tuple[Length, ...] = (0.5, 0.75),
    every: Length | None = None,
    gamma: NonNegativeFloat = 0.1,
) -> float:
    if every is not None:
        return gamma ** (progress.step // max(1, progress.in_steps(every)))
    return gamma ** sum(progress.step >= progress.in_steps(each) for each in milestones)

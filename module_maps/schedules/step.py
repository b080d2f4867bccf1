"""Multiplies the rate by `gamma` at each of `milestones`, or else once in `every`.

Both are numbers of steps, or shares of the run. With neither, the milestones are 0.5 and 0.75.
"""

from pydantic import NonNegativeFloat

from trainer import Length, OptsError, Progress


def step(
    progress: Progress,
    *,
    milestones: tuple[Length, ...] | None = None,
    every: Length | None = None,
    gamma: NonNegativeFloat = 0.1,
) -> float:
    if every is None:
        drops = (0.5, 0.75) if milestones is None else milestones
        return gamma ** sum(progress.step >= progress.in_steps(each) for each in drops)
    if milestones is not None or not every:
        raise OptsError("the step schedule takes either milestones, or an `every` above 0")
    return gamma ** (progress.step // max(1, progress.in_steps(every)))

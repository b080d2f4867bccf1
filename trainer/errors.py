"""Errors whose message is the whole story: the command line prints them with no traceback."""

import difflib
from collections.abc import Iterable

#: A data file that is given as opts has a problem for each of its keys.
_MOST_SHOWN = 50


class ModmapError(Exception):
    """A failure whose cause is known and named in the message."""

    exit_status = 1


class OptsError(ModmapError, ValueError):
    """The opts were refused. Holds every problem that was found, not only the first."""

    exit_status = 2

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        shown = self.problems[:_MOST_SHOWN]
        listed = "".join("\n- " + problem.replace("\n", "\n  ") for problem in shown)
        if len(shown) < len(self.problems):
            listed += f"\n- and {len(self.problems) - len(shown):,} more"
        return f"{len(self.problems)} problems:{listed}"


class DataError(ModmapError):
    """The data is missing or damaged, or doesn't fit the model."""


class TrainingError(ModmapError):
    """A stage broke its contract while running, or the run diverged."""


class RunFolderError(ModmapError):
    """The run folder can't be used for this run."""

    exit_status = 2


class ChangedRunError(RunFolderError):
    """The run folder holds a run of other opts, data or code."""

    def __init__(self, message: str, fork_overrides: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        #: What to add to the command to start a new run from the old one's weights.
        self.fork_overrides = fork_overrides


class CheckpointError(ModmapError):
    """Saved state can't be written, or can't be read back."""


class LaunchError(ModmapError):
    """The ranks couldn't be started or couldn't meet, or one of them failed."""


class RunStopped(SystemExit):
    """A signal stopped the run. Not an `Exception`, so that a loop over runs stops with it."""

    def __init__(self, message: str, is_saved: bool = True) -> None:
        super().__init__(message)
        self.code = self.exit_status = 75 if is_saved else 1


def suggest(name: str, choices: Iterable[str], label: str = "Available") -> str:
    """The end of an "unknown name" message: the nearest choice, then all of them."""
    ordered = sorted(set(choices), key=lambda text: text.zfill(20) if text.isdecimal() else text)
    nearest = difflib.get_close_matches(name, ordered, n=1, cutoff=0.5)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}{label}: {', '.join(ordered) or 'none'}."

"""Starts two ranks, once, for all the runs that need them."""

import logging
import pickle
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from trainer import setting_up
from trainer.distributed.layout import Layout, find_layout
from trainer.opts.interpolate import escape
from trainer.stages import Stages
from trainer.studies.verify.calm import CPU, batch_norms
from trainer.studies.verify.held import Globals, users_modules
from trainer.studies.verify.subject import Runner, Subject
from trainer.studies.verify.tape import Tape


class Outcome(NamedTuple):
    """One rank's runs: that which is compared with one rank's, and a pair to check a resume by."""

    following: Tape
    undisturbed: Tape | None = None
    stopped: Tape | None = None


@dataclass
class Job:
    runner: Runner
    strategy: str
    in_full: list[str]
    following: dict[str, Any]
    stops: list[int]
    #: Whether the resume is checked on runs of their own, with dropout and BatchNorm at work.
    resumes_as_it_is: bool

    @classmethod
    def of(cls, subject: Subject, strategy: str) -> "Job":
        opts = escape(subject.first._experiment.opts)
        runner = Runner(opts, ["rendezvous=null"], subject.scratch)
        runner.setting = replace(subject.setting, data=None)
        # A fault that shows on one rank is the other check's to report.
        stops = (
            [min(subject.stops[-1] - 1, max(1, subject.tape.steps - 1))]
            if subject.resumes_exactly
            else []
        )
        as_it_is = bool(subject.calming) and _takes_a_ranks_share(subject)
        return cls(runner, strategy, subject.in_full, subject.following, stops, as_it_is)

    def run(self) -> Outcome:
        """On each rank of a process group."""
        runner, name = self.runner, f"ranks-{self.strategy}"
        overrides = [f"distributed.strategy={self.strategy}"]
        probe = runner.assemble(name, overrides + self.in_full, **self.following)
        runner.globals = Globals(users_modules(probe))
        tape = runner.train(probe)
        if tape.error or not self.stops:
            return Outcome(tape)
        if not self.resumes_as_it_is:
            stopped = runner.train_with_stops(
                f"{name}-stopped", self.stops, overrides + self.in_full, **self.following
            )
            return Outcome(tape, tape, stopped)
        undisturbed = runner.train_with_stops(f"{name}-as-it-is", (), overrides)
        if undisturbed.error:
            return Outcome(tape)
        stopped = runner.train_with_stops(f"{name}-stopped", self.stops, overrides)
        return Outcome(tape, undisturbed, stopped)


def _takes_a_ranks_share(subject: Subject) -> bool:
    """BatchNorm may refuse a lone sample, which the real batch wouldn't give it."""
    sizes = [part.size for parts in subject.tape.parts.values() for part in parts]
    if not batch_norms(subject.first.model) or min(sizes, default=subject.batch) >= 4:
        return True
    return not subject.train_with_stops("singly", (), ["epoch_iter.batch_per_device=1"]).error


def launch(subject: Subject, job: Job) -> list[Outcome]:
    """Raises OptsError if the user's modules can't be imported by another process."""
    original = subject.original
    original._experiment.activate_imports()
    packed = pickle.loads(original._experiment.pack(original, {}))
    arguments = {"watchers": [], "job": job, "settings": subject.first._settings}
    packed |= {"class": pickle.dumps(_Rank), "is_assembled": False, "attributes": {}}
    packed["arguments"] = pickle.dumps(arguments)
    layout = Layout(CPU, world_size=2, ranks_per_host=2, needs_launch=True)
    outcomes: Any = setting_up.launch_ranks(pickle.dumps(packed), layout, subject.first._settings)
    return outcomes


class _Rank:
    """Stands where a rank expects the trainer."""

    def run(self, job: Job, settings: Any, watchers: Any) -> list[Outcome]:
        logging.getLogger("modmap").setLevel(logging.ERROR)
        layout = find_layout(settings.distributed)
        with setting_up.meeting_the_ranks(Stages(), layout, settings) as ranks:
            return ranks.everyones(job.run())

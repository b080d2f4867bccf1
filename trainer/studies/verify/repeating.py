"""The checks that are exact: a second run, and one that is stopped and resumed."""

from trainer.studies.verify.blame import evidence, maker_of
from trainer.studies.verify.findings import Finding, passed, skipped
from trainer.studies.verify.stages import failed
from trainer.studies.verify.subject import Subject
from trainer.studies.verify.tape import Difference, Tape, first_difference, traced_back

_UNSEEDED = (
    "a generator is unseeded, or the stage reads the clock or a set's order: draw from the global "
    "generators of torch, numpy or random, which the core seeds, or seed yours from them"
)
_UNSAVED = (
    "a value that changes during the run isn't in the checkpoint: keep it in self.state or in an "
    "object with state_dict, or work it out from self.step"
)
_UNSAVED_IN_MODEL = (
    "a value that changes during the run isn't in the model's state_dict: keep it in a persistent "
    "buffer (register_buffer), or in self.state"
)


def check_repeat(subject: Subject) -> Finding:
    if (difference := _between_two_runs(subject)) is None:
        return passed("bit for bit")
    if subject.second.error:
        cure = "the first run left something behind, such as a file or a library's state"
        return failed(subject.first, subject.second.error_stage, subject.second.error, cure)
    difference = traced_back(subject.tape, subject.second, difference)
    stage = maker_of(subject.first, difference)
    return failed(subject.first, stage, evidence(difference), _UNSEEDED)


def _between_two_runs(subject: Subject) -> Difference | None:
    """If even the stopped run agrees, no other is needed."""
    return None if subject.resumes_exactly else first_difference(subject.tape, subject.second)


def unrepeatable(subject: Subject) -> Finding | None:
    """Then every comparison would fail, and for that reason alone."""
    return skipped("two runs don't agree") if _between_two_runs(subject) else None


def check_resume(subject: Subject) -> Finding:
    return unrepeatable(subject) or judge_resume(subject, subject.tape, subject.stopped)


def judge_resume(subject: Subject, undisturbed: Tape, stopped: Tape) -> Finding:
    stops = [step for moment, step in stopped.held if moment == "stop"]
    difference = first_difference(undisturbed, stopped)
    if stopped.error:
        cure = "set-up runs again on a resume: make there what later steps need"
        return failed(subject.first, stopped.error_stage, f"on resuming, {stopped.error}", cure)
    if difference is None:
        if not any(moment == "start" for moment, _ in stopped.held):
            return skipped("the run saves no checkpoint")
        return passed(f"bit for bit, stopped after step {', '.join(map(str, stops))}")
    difference = traced_back(undisturbed, stopped, difference)
    stop = max([step for step in stops if step <= difference.place.step], default=stops[0])
    before, after = stopped.held["stop", stop], stopped.held.get(("start", stop), {})
    stage = maker_of(subject.first, difference)
    lost = [name for name in before if before[name] != after.get(name)]
    owners = {name.split()[0] for name in lost}
    # A stage acts through others too: an optimizer's count shows only in the update.
    if stage not in owners and "?" not in owners and len(owners) == 1:
        stage = owners.pop()
    suspects = [name for name in lost if name.split()[0] == stage]
    suspects += [name for name in lost if name.startswith("?")]
    detail = f"resumed after step {stop}; {evidence(difference)}"
    for name in suspects[:3]:
        now = after.get(name, "unset")
        detail += f". {name.partition(' ')[2]} was {before[name]} at the stop, and {now} after it"
    is_in_model = any(name.startswith("model ") for name in suspects)
    return failed(subject.first, stage, detail, _UNSAVED_IN_MODEL if is_in_model else _UNSAVED)

"""What the checks found, and how it is shown."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

_WIDTH = 80


class Finding(NamedTuple):
    status: Literal["passed", "failed", "skipped"]
    #: What was compared, what differed, or why the check doesn't apply.
    detail: str
    #: For a failure: the short name of the stage at fault, and the module that the opts give it.
    stage: str = ""
    module: str = ""
    cure: str = ""
    claim: str = ""


def passed(detail: str) -> Finding:
    return Finding("passed", detail)


def skipped(reason: str) -> Finding:
    return Finding("skipped", reason)


@dataclass(frozen=True, repr=False)
class Verification:
    """True if no check failed. As text, it is the table."""

    findings: dict[str, Finding]
    #: What was run.
    scope: str

    @property
    def failures(self) -> dict[str, Finding]:
        return {name: each for name, each in self.findings.items() if each.status == "failed"}

    def __bool__(self) -> bool:
        return not self.failures

    def __getitem__(self, name: str) -> Finding:
        return self.findings[name]

    def assert_passed(self) -> None:
        """For a test: raises AssertionError with the whole table, which pytest would abridge."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(f"{self!r}\n\n{self}")

    def __repr__(self) -> str:
        faults = [f"{name} (stage {each.stage})" for name, each in self.failures.items()]
        return f"<verify failed: {', '.join(faults)}>" if faults else f"<verify: {self._counts()}>"

    def __str__(self) -> str:
        width, lines = max(len(each.claim) for each in self.findings.values()), []
        for each in self.findings.values():
            is_failed = each.status == "failed"
            start = f"{'FAILED' if is_failed else each.status:<7}  {each.claim:<{width}}  "
            lines.append(_hanging(start, f"stage: {each.stage}" if is_failed else each.detail))
        for name, each in self.failures.items():
            stage = f"{each.stage} ({each.module})" if each.module else each.stage
            parts = {"stage": stage, "found": each.detail, "cure": each.cure}
            lines += ["", f"FAILED {name}: {each.claim}"]
            lines += [_hanging(f"  {label:<5}  ", text) for label, text in parts.items()]
        return "\n".join([*lines, "", _hanging("", f"{self._counts()}. {self.scope}")])

    def _counts(self) -> str:
        counts = Counter(each.status for each in self.findings.values())
        return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))


def _hanging(start: str, text: str) -> str:
    indent = " " * len(start)
    return textwrap.fill(
        text, _WIDTH - 1, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
    )

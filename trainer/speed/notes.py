"""speed.json: the techniques of a run, each with the reason why it is used or left out."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from trainer.store.files import write_json
from trainer.store.record import SPEED

_log = logging.getLogger("modmap")


class Notes:
    def __init__(self) -> None:
        self._file: Path | None = None
        self.techniques: dict[str, dict[str, Any]] = {}
        self._of_trace: Collection[str] = ()

    def keep_in(self, folder: Path) -> None:
        self._file = folder / SPEED
        self._write()

    def note(self, technique: str, is_used: bool, reason: str, is_asked_for: bool = False) -> None:
        self._set(technique, {"used": is_used, "reason": reason}, is_asked_for)
        self._write()

    def of_trace(
        self, used: Collection[str], reasons: Mapping[str, str], step: int, is_asked_for: bool
    ) -> None:
        """These replace all that was said of the trace, its rewrites and compiling."""
        # As in the opts, which also keeps the rewrite `channels_last` apart from the rule.
        keys = {n: n if n in ("trace", "compile") else f"rewrites.{n}" for n in reasons}
        for key in set(self._of_trace) - set(keys.values()):
            del self.techniques[key]
        for name, reason in reasons.items():
            when = {"from_step": step} if name in used else {}
            self._set(keys[name], {"used": name in used, "reason": reason, **when}, is_asked_for)
        self._of_trace = list(keys.values())
        self._write()

    def _set(self, technique: str, entry: dict[str, Any], is_asked_for: bool) -> None:
        before, self.techniques[technique] = self.techniques.get(technique), entry
        if entry == before or entry["used"]:
            return
        # What the user can mend, or would otherwise wonder at.
        if is_asked_for or "no C++ compiler" in entry["reason"] or (before and before["used"]):
            _log.warning("The speed plan leaves out %s: %s.", technique, entry["reason"])

    def _write(self) -> None:
        if self._file is not None:
            write_json(self._file, self.techniques)

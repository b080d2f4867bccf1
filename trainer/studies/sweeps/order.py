"""What a trial's process is told, and how it carries that out."""

import os
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from trainer.assembly.jobs import unpack_trainer
from trainer.errors import RunFolderError


@dataclass
class Order:
    #: As `pack_job` describes it.
    job: dict[str, Any]
    #: As they were when the sweep began.
    source_checksums: dict[str, str]
    threads: int
    environment: dict[str, str]
    #: The file for what it prints, if that is kept.
    log: Path | None

    def run(self, watchers: Sequence[Any]) -> None:
        self._print_to_the_log()
        os.environ.update(self.environment, OMP_NUM_THREADS=str(self.threads))
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)
        sys.path[:], sys.argv[:] = self.job["path"], self.job["argv"]
        trainer, arguments = unpack_trainer(self.job), pickle.loads(self.job["arguments"])
        self._adopt_checksums(trainer, arguments["accept_changed_code"])
        trainer.run(**arguments, watchers=watchers)

    def _print_to_the_log(self) -> None:
        if self.log is not None:
            self.log.parent.mkdir(exist_ok=True)
        with open(self.log or os.devnull, "ab") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]

    def _adopt_checksums(self, trainer: Any, accept_changed_code: bool) -> None:
        """Only the sweep's process has the source of what a script or a notebook defines."""
        own, sweeps = trainer._experiment.source_checksums, self.source_checksums
        files = {name: own[name] for name in own if name in sweeps and os.path.isfile(name)}
        edited = [name for name in files if files[name] != sweeps[name]]
        if edited and not accept_changed_code:
            raise RunFolderError(
                f"{edited[0]} was edited after the sweep began, so this trial would run other code "
                "than those before it. Undo the edit, or give --accept-changed-code."
            )
        trainer._experiment = replace(trainer._experiment, source_checksums=sweeps | files)

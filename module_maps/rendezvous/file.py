"""Meet through a shared file system, with no address or port to choose.

`folder` defaults to `.rendezvous` beside the run folder. Ranks meet only if they have the same
`run_id` and run folder, and whatever a killed job left behind is ignored.
"""

import uuid
from pathlib import Path
from typing import Annotated

from pydantic import Field
from torch.distributed import FileStore

from trainer import BaseTrainer, LaunchError, Rendezvous


def gen_rendezvous_ctx(
    self: BaseTrainer,
    *,
    folder: Path | None = None,
    run_id: Annotated[str, Field(pattern=r"^[\w.-]+$", coerce_numbers_to_str=True)] = "run",
) -> Rendezvous | None:
    if self.world_size == 1:
        return None
    home = (folder or self.folder.parent / ".rendezvous") / f"{run_id}-{self.meeting.job}"
    current = home / "current"
    if self.rank == 0:
        try:
            _begin_new_store(current)
        except OSError as error:
            raise LaunchError(f"can't meet in {home}: {error.strerror}") from None
    return self.meeting.through(lambda: FileStore(str(home / f"store-{current.read_text()}"), -1))


def _begin_new_store(current: Path) -> None:
    """Each attempt has a file of its own, since a killed one may have left half a record."""
    current.parent.mkdir(parents=True, exist_ok=True)
    for stale in current.parent.glob("store-*"):
        stale.unlink(missing_ok=True)
    name = uuid.uuid4().hex
    (current.parent / name).write_text(name)
    (current.parent / name).replace(current)

"""Sends the log and the opts to Weights & Biases. A resumed run goes on under the same id.

`mode` defaults to wandb's own setting, WANDB_MODE. Offline runs are kept in the run folder.
"""

import copy
import uuid
from typing import Any, Literal

from module_maps._extras import import_extra
from module_maps.callbacks._mirror import Mirror
from trainer import BaseTrainer

_wandb = import_extra("wandb", "wandb")


class Wandb(Mirror):
    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        run_name: str | None = None,
        tags: tuple[str, ...] = (),
        mode: Literal["online", "offline"] | None = None,
    ) -> None:
        self._options = {"project": project, "entity": entity, "tags": tags, "mode": mode}
        self._run_name, self._id, self._has_finished = run_name, uuid.uuid4().hex[:12], False

    def open(self, trainer: BaseTrainer) -> Any:
        run = _wandb.init(
            id=self._id,
            name=self._run_name or trainer.folder.name,
            dir=trainer.folder,
            config=copy.deepcopy(trainer.opts),
            resume="allow",
            **self._options,
        )
        # An axis of our own: wandb's would drop the steps that a resumed run does again.
        run.define_metric("*", step_metric="step")
        return run

    def send(self, step: int, numbers: dict[str, float]) -> None:
        self.target.log({"step": step, **numbers})

    def on_end(self, trainer: BaseTrainer, result: Any) -> None:
        self._has_finished = True

    def on_close(self, trainer: BaseTrainer) -> None:
        if self.target is not None:
            self.target.finish(exit_code=0 if self._has_finished else 1)

    def state_dict(self) -> dict[str, str]:
        return {"id": self._id}

    def load_state_dict(self, state: dict[str, str]) -> None:
        self._id = state["id"]

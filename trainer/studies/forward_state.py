"""Gives a reopened run's forward pass what it held in training, such as a teacher's weights."""

from trainer.assembly.saved_run import saved_opts
from trainer.base import BaseTrainer
from trainer.engine.stateful import find_stateful
from trainer.errors import CheckpointError
from trainer.store.checkpoint import Checkpoint, list_checkpoints


def restore_forward_state(trainer: BaseTrainer) -> None:
    """From the newest checkpoint, as a resume would: the files that it read may have changed."""
    saved = saved_opts(trainer._record, trainer.folder)
    if saved["model"]["forward_pass_py"] != trainer.opts["model"]["forward_pass_py"]:
        return  # It is to hold what its new options give it.
    held = find_stateful({"": trainer._test_forward}, [trainer, *trainer.model.modules()])
    if not held or not (checkpoints := list_checkpoints(trainer.folder)):
        return
    states = Checkpoint(checkpoints[0]).read("rank-0", device=trainer.device)["objects"]
    for path, value in held.items():
        # One that both passes hold was saved once, under the training pass's name.
        state = states.get(f"test_forward{path}", states.get(f"forward{path}"))
        try:
            if state is not None:
                value.load_state_dict(state)
        except RuntimeError as error:
            raise CheckpointError(
                f"the forward pass's {path.lstrip('.')} isn't the one that the run had: {error}"
            ) from None

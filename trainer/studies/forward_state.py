"""Gives a reopened run's forward pass what it held in training, such as a teacher's weights."""

from trainer.assembly.saved_run import saved_opts
from trainer.base import BaseTrainer
from trainer.engine.stateful import find_stateful
from trainer.errors import CheckpointError
from trainer.store.checkpoint import Checkpoint, DamagedError, list_checkpoints, verify


def restore_forward_state(trainer: BaseTrainer) -> None:
    """From the newest checkpoint, as a resume would: the files that it read may have changed."""
    saved = saved_opts(trainer._record, trainer.folder)
    if saved["model"]["forward_pass_py"] != trainer.opts["model"]["forward_pass_py"]:
        return  # It is to hold what its new options give it.
    found = find_stateful({"": trainer._test_forward}, [trainer, *trainer.model.modules()])
    held = {path: value for path, value in found.items() if value.state_dict() != {}}
    if not held or not (checkpoints := list_checkpoints(trainer.folder)):
        return
    try:
        verify(checkpoints[0])
    except DamagedError as error:
        raise CheckpointError(
            f"{error}, and this checkpoint has what the forward pass held. Remove it to go by an "
            "earlier one, or with none left, by what the forward pass loads now."
        ) from None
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

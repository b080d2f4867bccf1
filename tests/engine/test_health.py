"""A run that diverges stops, names the step, and saves nothing from there on."""

import pytest
from safetensors.torch import load_file

from tests.engine.kit import assemble, column, sgd
from trainer import TrainingError

pytestmark = pytest.mark.usefixtures("either_weight_path")

BAD_LOSSES = {
    "loss is nan": lambda w: w * float("nan"),
    "loss is inf": lambda w: w + float("inf"),
    "gradient's norm is inf": lambda w: (w - w.detach()).sqrt(),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("what", BAD_LOSSES)
def test_a_value_that_is_not_finite_stops_the_run_at_its_step(what, precision):
    trainer = assemble(
        column(*range(6)),
        lambda self, model, batch: BAD_LOSSES[what](model.w) if self.step == 3 else model.w * 1,
        "output.checkpoint_every_steps=1",
        f"runtime.precision={precision}",
        global_batch_size=1,
    )
    with pytest.raises(TrainingError, match=f"{what} at step 3"):
        trainer.run()
    assert trainer.model.w.item() == -3
    files = list(trainer.folder.rglob("*.safetensors"))
    assert max(file.parent.name for file in files) == "step-3"
    assert all(tensor.isfinite().all() for file in files for tensor in load_file(file).values())
    assert not (trainer.folder / "result.json").exists()


def test_weights_that_the_last_update_broke_are_not_saved():
    trainer = assemble(column(0), lambda self, model, batch: model.w * 1e10, optimizer=sgd(1e30))
    with pytest.raises(TrainingError, match="no longer finite after step 0"):
        trainer.run()
    assert not list(trainer.folder.rglob("*.safetensors"))

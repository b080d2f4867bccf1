from pathlib import Path

from tests.module_maps.experiments import assert_same_weights, train
from trainer import load_run


def test_no_test_scores_nothing_and_trains_the_same():
    trainer = train("override=no_test")
    assert set(trainer.metrics) == {"train_loss", "lr"}
    assert_same_weights(trainer.model, train("output.folder=plain").model)


def test_no_test_still_scores_val():
    metrics = train("override=no_test", "input.val=0.25").metrics
    assert set(metrics) == {"train_loss", "lr", "val_loss", "val_accuracy"}


def test_no_checkpoint_saves_only_the_final_weights():
    trainer = train("override=no_checkpoint", "output.checkpoint_every_steps=1")
    assert list(Path("run").rglob("*.safetensors")) == [Path("run/model.safetensors")]
    assert_same_weights(load_run("run").model, trainer.model)

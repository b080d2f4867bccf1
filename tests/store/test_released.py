"""Run folders that earlier releases stored. `released/format_N.json` are the opts of each."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from trainer import (
    RunFolderError,
    evaluate_run,
    get_trainer,
    load_run,
    read_metrics,
    registerModuleMap,
)
from trainer.store.record import read_record

RELEASED = Path(__file__).with_name("released")
OPTS = RELEASED / "format_1.json"


@pytest.fixture(autouse=True)
def stored_run():
    shutil.copytree(RELEASED / "format_1", "run")


def test_it_opens_whole_and_scores_what_it_logged():
    run = load_run("run")
    assert run.result["step"] == read_metrics(Path("run"))[-1]["step"] == 6
    torch.testing.assert_close(run.model.state_dict(), load_file("run/model.safetensors"))
    assert evaluate_run("run")["test_loss"] == pytest.approx(run.result["metrics"]["test_loss"])
    assert get_trainer(OPTS).run() == run.result


def test_it_goes_on_to_the_weights_that_its_own_release_reached():
    trainer = get_trainer(OPTS, ["epoch_iter.num_steps=12"])
    trainer.run()
    assert [start["step"] for start in read_record(trainer.folder).starts] == [0, 6]
    expected = load_file(RELEASED / "format_1_after_12_steps.safetensors")
    torch.testing.assert_close(trainer.model.state_dict(), expected, rtol=0, atol=1e-5)


class LabelSmoothing:
    def __init__(self, gained: int = 1, **earlier):
        pass

    def on_step(self, trainer):
        pass


def test_an_option_that_a_module_has_gained_counts_only_if_it_is_given():
    saved = read_record(Path("run")).opts["algorithms"][0]
    registerModuleMap({"label_smoothing": LabelSmoothing})
    same = [f"algorithms.0.{key}={value}" for key, value in saved.items()]
    assert get_trainer(OPTS, same).run()["step"] == 6
    with pytest.raises(RunFolderError, match="gained"):
        get_trainer(OPTS, [*same, "algorithms.0.gained=2"]).run()

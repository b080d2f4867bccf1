import json
from pathlib import Path

import pytest
import torch

from tests.module_maps.experiments import TINY_GPT, assemble, given, logged, refusal, train
from tests.support import write
from trainer import load_run


def writer(text, **options):
    Path("text.txt").write_text(text, encoding="utf-8")
    return {
        "input": {"name": "text", "path": "text.txt", "context": 4, "stride": 1},
        "model": TINY_GPT,
        "forward": "language_model",
        "output": {"name": "text_sample", **options},
    }


def test_summary_gives_the_last_value_of_each_metric_and_no_report():
    result = assemble(steps=3).run()
    names = "train_loss", "lr", "test_loss", "test_accuracy"
    assert result == {"step": 3, "metrics": {name: logged(name)[-1] for name in names}}
    assert not Path("run/report.html").exists()


def test_a_sample_goes_on_from_the_prompt_beyond_the_context():
    stages = writer("abcde" * 20, prompt="deabcd", length=9, temperature=0)
    result = assemble(**stages, optimizer={"name": "adam", "lr": 0.05}, steps=25).run()
    assert result["sample"] == "deabcd" + "eabcdeabc"


def test_a_sample_is_seeded_and_keeps_to_the_texts_characters():
    stages, padded = writer("abc" * 20, length=40), "model.vocab_size=64"
    first, second = (assemble(padded, f"output.folder={n}", **stages).run()["sample"] for n in "xy")
    assert first == second and len(first) == 40 and set(first) == set("abc")


@pytest.mark.parametrize("is_text", [True, False])
def test_a_sample_that_cant_be_made_is_refused_before_training(is_text):
    stages = writer("abc" * 20, prompt="abZ") if is_text else {"output": "text_sample"}
    assert ("hasn't: 'Z'" if is_text else "input with a vocabulary") in refusal(**stages)


def test_a_forecast_is_scored_and_shown_in_the_targets_units():
    inputs, targets = torch.randn(2, 9, 6, generator=torch.Generator().manual_seed(0))
    scaling = "return {'output_scaling': {'mean': 5000.0, 'scale': 600.0}}"
    units = write("units.py", f"def get_model_input_fun(self, dataset): {scaling}")
    stages = given(torch.nn.Linear(6, 6), inputs, targets) | {"forward": "supervised"}
    trainer = train(f"override={units}", "output.meters=[mae]", **stages, output="report")
    true, predicted = targets * 600 + 5000, load_run("run").model(inputs).detach()
    assert trainer.metrics["test_mae"] == pytest.approx((true - predicted).abs().mean().item())
    [points] = json.loads(Path("run/findings.json").read_text())["predicted_against_true"].values()
    expected = torch.stack([true, predicted], 2).flatten(0, 1).tolist()
    torch.testing.assert_close(sorted(points), sorted(expected), rtol=1e-5, atol=0)


@pytest.mark.parametrize("classes", [3, 300])
def test_the_report_says_which_shapes_it_cannot_show(classes):
    stages = given(torch.nn.Conv1d(2, classes, 1), torch.randn(4, 2, 5), torch.zeros(4, 5).long())
    train(**stages, output="report")
    assert f"of shape ({classes}, 5) against targets of (5,)" in Path("run/report.html").read_text()

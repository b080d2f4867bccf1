import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import confusion_matrix
from torch import nn

from tests.module_maps.experiments import TINY_GPT, assemble, given, train, write_idx_folder
from tests.ranks import on_ranks
from tests.reports.kit import Page
from tests.support import write
from trainer import draw_report

TALKING_FORWARD = """
    import torch
    def gen_forward_pass_builder_fun(self, model, is_train, *, failing_rank: int = -1):
        def forward(batch):
            if not is_train and self.world_size > 1:
                torch.distributed.all_reduce(torch.ones(1))
            if (self.folder / "model.safetensors").exists() and self.rank == failing_rank:
                raise ValueError("too late")
            scores = model(batch[0])
            loss = torch.nn.functional.cross_entropy(scores, batch[1])
            return {"loss": loss, "prediction": scores, "target": batch[1]}
        return forward
"""


def findings(folder="run"):
    return json.loads(Path(folder, "findings.json").read_text())


def test_a_classifier_gets_its_confusion_matrix_and_the_pictures_of_its_worst_mistakes():
    arrays = write_idx_folder(test=40)
    model = train(input={"name": "idx_images", "folder": "images"}, output="report").model.eval()
    images, labels = arrays["t10k-images-idx3-ubyte"], arrays["t10k-labels-idx1-ubyte"]
    shares = model(torch.tensor(images)[:, None] / 255).softmax(1).detach().numpy()
    chosen, page = shares.argmax(1), Page()
    for label, row in enumerate(confusion_matrix(labels, chosen)):
        cells = " ".join(str(count or "·") for count in row)
        assert f" {label} {cells} {row[label] / row.sum():.0%}" in page.text
    assert f"all 40 test samples: {(chosen != labels).sum()} wrong" in page.text
    worst = [n for n in np.argsort(shares[range(40), labels]) if chosen[n] != labels[n]][:12]
    files = [base64.b64decode(source.partition(",")[2]) for source in page.having("img", "src")]
    assert np.array_equal([Image.open(io.BytesIO(file)) for file in files], images[worst])
    again = Page(draw_report("run", "again.html"))
    assert again.having("img", "src") == page.having("img", "src")


def test_a_large_split_that_is_sorted_by_class_is_sampled_throughout():
    labels = torch.arange(30_000) // 1000
    stages = given(nn.Linear(2, 30), torch.randn(30_000, 2), labels) | {"batch": 5000}
    train(**stages, output="report")
    found = findings()
    assert 256 <= found["samples"] == sum(count for *_, count in found["confusion"]) <= 10_000
    assert max(true for true, *_ in found["confusion"]) == 29
    assert f"{found['samples']:,} of the 30,000 test samples" in Page().text
    assert "Of 30 classes, these are the 16" in Page().text


def test_a_regression_gets_predicted_against_true():
    inputs, targets = torch.randn(20, 3), torch.randn(20, 1)
    forward = {"name": "supervised", "loss": "mse"}
    model = train(**given(nn.Linear(3, 1), inputs, targets), forward=forward, output="report").model
    expected = torch.cat([targets, model(inputs).detach()], 1)
    (points,) = findings()["predicted_against_true"].values()
    np.testing.assert_allclose(sorted(points), sorted(expected.tolist()), atol=1e-6)
    assert findings()["largest_errors"][0][0] == expected.diff().abs().argmax()
    assert Page().of_class("cloud")[0]["d"].count("M") == 20


def test_one_logit_is_two_classes():
    inputs, targets = torch.randn(20, 3), (torch.arange(20.0) % 2)[:, None]
    forward = {"name": "supervised", "loss": "torch.nn:BCEWithLogitsLoss"}
    model = train(**given(nn.Linear(3, 1), inputs, targets), forward=forward, output="report").model
    assert f": {((model(inputs) > 0) != targets).sum()} wrong" in Page().text


def test_a_language_model_goes_on_from_held_out_text():
    data = {"name": "text", "path": write("text.txt", "abcde" * 40), "context": 4, "stride": 1}
    stages = {"input": data, "model": TINY_GPT, "forward": "language_model"}
    result = assemble(**stages, output="report").run()
    first = findings()["texts"][0]
    assert first["prompt"] in "abcdeabcde" and set(first["written"]) == set("abcde")
    assert first["written"] in Page().texts and result.keys() == {"step", "metrics", "report"}


def test_findings_of_a_shorter_run_arent_shown_for_the_longer_one():
    train(output="report")
    assert "Confusion matrix" in Page().texts
    train(steps=4)
    assert "Confusion matrix" not in Page(draw_report("run")).texts


def test_a_failing_look_is_named_and_the_run_finishes():
    forward = {"name": write("own.py", TALKING_FORWARD), "failing_rank": 0}
    train(forward=forward, output="report")
    assert Path("run/result.json").exists() and "ValueError: too late" in Page().text


def several_runs(source):
    for folder, rank in (("sound", -1), ("first", 0), ("second", 1)):
        forward = {"name": source, "failing_rank": rank}
        train(f"output.folder={folder}", forward=forward, output="report", batch=4)
    train("output.folder=sharded", "distributed.strategy=fsdp", output="report")


def test_ranks_that_talk_or_fail_in_the_look_all_finish():
    on_ranks(2, several_runs, write("own.py", TALKING_FORWARD), timeout=100)
    assert "all 8 test samples" in Page("sound/report.html").text
    for folder in ("first", "second"):
        assert "ValueError: too late" in Page(f"{folder}/report.html").text
    assert "sharded over the ranks" in Page("sharded/report.html").text


@pytest.mark.parametrize("length", [5, 20_000])
def test_a_stream_gives_its_first_samples(length):
    source = """
        import torch
        class Rows(torch.utils.data.IterableDataset):
            def __init__(self, length): self.length = length
            def __iter__(self): return ((torch.ones(2), n % 2) for n in range(self.length))
        def get_input_dataset(self, split, *, length: int):
            return None if split == "val" else Rows(length)
        def get_model_input_fun(self, dataset): return {"input_shape": [2], "num_classes": 2}
    """
    data = {"name": write("rows.py", source), "length": length}
    train("override=no_test", input=data, output="report")
    assert min(length, 256) <= findings()["samples"] <= min(length, 10_000)
    assert f"the first {findings()['samples']:,} test samples" in Page().text

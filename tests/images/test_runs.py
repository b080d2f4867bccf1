"""Whole runs on photos: resuming, ranks, the cache, and using the result."""

import shutil
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

from tests.conformance import SignalAt
from tests.images.kit import COLOURS, assemble, photo, refusal, save, train, write_photos
from trainer import DataError, RunStopped, evaluate_run, export_run, get_trainer, predict_run

AUGMENTED = "input.size=12", "input.resize=16", "input.flip=true", "epoch_iter.num_epochs=3"


def stop(*overrides):
    with pytest.raises(RunStopped):
        assemble(*overrides).run(watchers=[SignalAt(4)])


def test_a_resume_with_loader_workers_is_bit_identical():
    write_photos()
    train(*AUGMENTED, "runtime.speed=off", run="whole")
    stop(*AUGMENTED, "runtime.speed=off")
    train(*AUGMENTED, "runtime.speed=off", "input.num_workers=2")
    weights = [load_file(f"{run}/model.safetensors") for run in ("run", "whole")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("change", ["edited", "added", "relabelled"])
def test_a_resume_notices_changed_photos_even_with_a_cache(change):
    write_photos()
    stop(*AUGMENTED, "input.cache=cache")
    if change == "relabelled":
        Path("photos/red/00.png").rename("photos/green/99.png")
    else:
        save(photo(99, (16, 16)), f"photos/red/{'00' if change == 'edited' else '99'}.png")
    assert "split has changed" in refusal(*AUGMENTED, "input.cache=cache")


def test_photos_are_decoded_once_and_with_a_cache_once_for_all_runs(monkeypatch):
    write_photos()
    resized, resize = [], Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda *given: resized.append(1) or resize(*given))
    first = train(*AUGMENTED).metrics["test_loss"]
    assert len(resized) == 30 and not list(Path("torch").rglob("*.pixels"))
    for run in ("filled", "reused"):
        assert train(*AUGMENTED, "input.cache=cache", run=run).metrics["test_loss"] == first
    assert len(resized) == 60
    for file in Path("cache").iterdir():  # As a run that was killed while decoding leaves it.
        file.write_bytes(file.read_bytes()[:1000])
    assert train(*AUGMENTED, "input.cache=cache", run="cut").metrics["test_loss"] == first


def test_a_cache_that_cant_be_written_names_the_option():
    write_photos()
    Path("torch").touch()
    assert "input.cache=FOLDER" in refusal()


def test_eval_scores_the_runs_own_test_split_or_all_of_another_folder():
    write_photos()
    loss = train("epoch_iter.num_epochs=5").metrics["test_loss"]
    shutil.move("photos", "moved")
    assert evaluate_run("run", ["input.folder=moved"])["test_loss"] == loss
    # Four of the five are under their own colour, which isn't the first class.
    write_photos("other", (0, 0, 4), seed=1)
    save(photo(0, (300, 200), COLOURS["blue"]), "other/red/wrong.jpg")
    assert evaluate_run("run", ["input.folder=other"])["test_accuracy"] == pytest.approx(0.8)
    Path("other/red").rename("other/pink")
    with pytest.raises(DataError, match=r"'pink'.*blue, green, red"):
        evaluate_run("run", ["input.folder=other"])


def test_predict_takes_a_folder_or_one_photo_without_the_training_photos():
    write_photos()
    train("epoch_iter.num_epochs=5")
    shutil.rmtree("photos")
    colours = {"new/a.JPG": "red", "new/b/c.png": "blue", "new/d.webp": "green"}
    for file, colour in colours.items():
        save(photo(0, (50, 70), COLOURS[colour]), file)
    Path("new/.DS_Store").touch()
    columns = predict_run("run", "new")
    assert list(columns) == ["file", "prediction", "confidence"]
    assert list(zip(columns["file"], columns["prediction"], strict=True)) == [*colours.items()]
    alone = predict_run("run", "new/d.webp")
    assert alone["confidence"] == pytest.approx(columns["confidence"][2:], abs=1e-5)
    with pytest.raises(DataError, match=r"absent\.jpg: No such file"):
        predict_run("run", "absent.jpg")


def test_the_recipe_tunes_resnet_50_and_transformers_loads_the_result():
    write_photos(counts=(5, 5, 5))
    brief = "input.folder=photos", "input.size=64", "output=summary", "output.folder=run"
    result = get_trainer("finetune_images", brief).run()
    assert result["metrics"]["test_accuracy"] == 1
    columns = predict_run("run", "photos/green/00.png")
    classify = transformers.pipeline("image-classification", str(export_run("run")), device="cpu")
    best = classify("photos/green/00.png")[0]
    assert [best["label"]] == columns["prediction"] == ["green"]
    assert [best["score"]] == pytest.approx(columns["confidence"], abs=1e-3)


def test_eval_does_not_score_the_training_photos_once_more_are_added():
    write_photos()
    train()
    write_photos(counts=(20, 10, 10))
    with pytest.raises(DataError, match=r"photos doesn't give the run's test split.*input\.folder"):
        evaluate_run("run")

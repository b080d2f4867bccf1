"""Which photos go to which class and split."""

import logging
import re
import shutil
from pathlib import Path

import pytest
import torch

from tests.images.kit import distinct, fed, photo, refusal, save, write_photos

STILL = "input.random_crop=false"


def counts(labels):
    return torch.bincount(labels).tolist()


def test_with_no_test_folder_each_class_gives_its_share_by_seed():
    write_photos(counts=(20, 5, 2))
    trained, scored, spec = fed()
    assert spec["classes"] == ["blue", "green", "red"] and spec["num_classes"] == 3
    assert (counts(trained[1]), counts(scored[1])) == ([16, 4, 1], [4, 1, 1])
    assert len(distinct(trained[0]) | distinct(scored[0])) == 27
    assert distinct(fed(run="again")[1][0]) == distinct(scored[0])
    assert distinct(fed("seed=1", run="other")[1][0]) != distinct(scored[0])


def test_copies_of_a_photo_are_never_on_both_sides():
    write_photos()
    for file in list(Path("photos").glob("*/*")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    trained, scored, _ = fed("input.val=0.25")
    assert len(trained[0]) == 36 and len(scored[0]) == 24
    assert not distinct(trained[0]) & distinct(scored[0])


def test_a_val_fraction_is_stratified_and_not_augmented():
    write_photos(counts=(12, 4))
    sizes = "input.test_fraction=0", "input.size=12", "input.resize=16"
    trained, scored, _ = fed(*sizes, "input.val=0.25", "input.flip=true")
    assert (counts(trained[1]), counts(scored[1])) == ([9, 3], [3, 1])
    assert distinct(scored[0]) < distinct(fed(*sizes, STILL, run="whole")[0][0])


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Training", "VALID", "Test")])
def test_split_folders_are_the_splits(names):
    for seed, (name, sizes) in enumerate(zip(names, [(4, 4, 4), (0, 2), (0, 0, 3)], strict=True)):
        write_photos(f"photos/{name}", sizes, seed)
    Path("photos", names[2], "red").rename(Path("photos", names[2], "Red"))
    trained, scored, _ = fed("input.val=true")
    assert counts(trained[1]) == [4, 4, 4] and scored[1].tolist() == [1, 1, 2, 2, 2]


def test_a_val_folder_is_the_test_split_unless_the_run_validates_on_it():
    write_photos("photos/train", (5, 5))
    write_photos("photos/val", (3, 0), seed=1)
    trained, scored, _ = fed()
    assert counts(trained[1]) == [5, 5] and scored[1].tolist() == [0, 0, 0]
    trained, scored, _ = fed("input.val=true", run="validated")
    assert counts(trained[1]) == [4, 4] and scored[1].tolist() == [0, 0, 0, 0, 1]


def test_train_is_a_class_among_other_classes():
    write_photos()
    Path("photos/red").rename("photos/train")
    assert fed()[2]["classes"] == ["blue", "green", "train"]


def test_strays_nesting_and_odd_names_change_nothing(caplog):
    write_photos()
    clean = fed(run="clean")
    for stray in (".DS_Store", "red/Thumbs.db", "red/._00.jpg", "red/notes.txt", "empty/a.txt"):
        Path("photos", stray).parent.mkdir(exist_ok=True)
        Path("photos", stray).write_bytes(b"\0\5\26\7 not a photo")
    for hidden in ("__MACOSX/red/00.png", "red/.ipynb_checkpoints/00.png", "cover.png"):
        save(photo(0), f"photos/{hidden}")
    Path("photos/red/back").symlink_to("..")
    Path("photos/red/00.png").rename("photos/red/00.PNG")
    Path("photos/red/01.png").rename("photos/red/01")
    Path("photos/red/2024/may").mkdir(parents=True)
    Path("photos/red/09.png").rename("photos/red/2024/may/09.png")
    with caplog.at_level(logging.WARNING, "modmap"):
        messy = fed()
    torch.testing.assert_close(messy[:2], clean[:2], rtol=0, atol=0)
    assert messy[2] == clean[2]
    assert "Left out 1 image(s)" in caplog.text and "cover.png" in caplog.text


def test_unlabelled_test_photos_leave_the_test_split_to_be_held_out():
    write_photos("photos/train", (5, 5))
    save(photo(0), "photos/test/unknown.jpg")
    assert counts(fed()[1][1]) == [1, 1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("", "can't read the folder .*photos: No such file"),
        ("a.png b.png", "needs a subfolder for each class"),
        ("train/cat.0.png test/1.png", "needs a subfolder for each class"),
        ("pets/cat/a.png pets/dog/a.png", "only one class, 'pets'"),
        ("test/cat/a.png test/dog/a.png", "has no train folder"),
        ("cat/a.png dog/a.png test/cat/a.png", "test may be a split or a class"),
        ("train/cat/a.png train/dog/a.png test/cow/a.png", "cow/a.png is of the class 'cow'"),
    ],
)
def test_a_folder_that_cant_be_trained_on_is_refused_with_the_cause(files, message):
    for seed, file in enumerate(files.split()):
        save(photo(seed), f"photos/{file}")
    assert re.search(message, refusal())
    assert not Path("run").exists()

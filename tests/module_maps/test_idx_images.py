import gzip
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.module_maps.experiments import assemble, idx_bytes, refusal, train, write_idx_folder
from tests.support import modmap

IMAGES = {"name": "idx_images", "folder": "images"}
TRAIN_IMAGES = Path("images/train-images-idx3-ubyte")
TRAIN_LABELS = Path("images/train-labels-idx1-ubyte")
TEST_IMAGES = Path("images/t10k-images-idx3-ubyte")
TEST_LABELS = Path("images/t10k-labels-idx1-ubyte")


def batches_seen(*overrides, **options):
    """The images that the model was called on in each mode, as bytes."""
    seen = {True: [], False: []}

    class Watcher:
        def on_start(self, trainer):
            trainer.model.register_forward_pre_hook(
                lambda model, inputs: seen[model.training].append(inputs[0])
            )

    assemble("epoch_iter.shuffle=false", *overrides, **options).run(watchers=[Watcher()])
    return [(torch.cat(seen[mode]) * 255).round().long().numpy() for mode in (True, False)]


@pytest.mark.parametrize("zipped", [False, True])
def test_the_model_sees_each_pixel_over_255(zipped):
    arrays = write_idx_folder(zipped=zipped)
    trained, tested = batches_seen(input=IMAGES)
    assert np.array_equal(trained, arrays[TRAIN_IMAGES.name][:, None])
    assert np.array_equal(tested, arrays[TEST_IMAGES.name][:, None])


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("-idx", ".idx"),
        lambda name: "emnist-digits-" + name.replace("t10k", "test"),
        lambda name: name + ".gz",
        str.upper,
    ],
    ids=["dotted", "prefixed", "unpacked but still named gz", "capitals"],
)
def test_the_usual_spellings_of_the_names_are_found(rename):
    write_idx_folder()
    for file in list(Path("images").iterdir()):
        file.rename(file.with_name(rename(file.name)))
        file.with_name("._" + rename(file.name)).write_bytes(b"what macOS leaves")
    images, labels = assemble(input=IMAGES).get_input_dataset("test").tensors
    assert images.shape == (8, 1, 8, 8)
    assert labels.tolist() == [0, 1, 2, 0, 1, 2, 0, 1]


def test_colour_images_get_their_channels_first():
    write_idx_folder()
    pixels = np.random.default_rng(0).integers(0, 256, (16, 4, 5, 3))
    TRAIN_IMAGES.write_bytes(idx_bytes(pixels))
    images, _ = assemble(input=IMAGES).get_input_dataset("train").tensors
    assert np.array_equal(images, pixels.transpose(0, 3, 1, 2))


def test_augmentation_flips_and_shifts_training_images_only():
    arrays = write_idx_folder(train=256)
    trained, tested = batches_seen("input.flip=true", "input.shift=1", input=IMAGES, batch=128)
    used = set()
    for image, original in zip(trained[:, 0], arrays[TRAIN_IMAGES.name], strict=True):
        padded = np.pad(original, 1)
        (choice,) = [
            (top, left, way)
            for top in range(3)
            for left in range(3)
            for way in (1, -1)
            if np.array_equal(image, padded[top : top + 8, left : left + 8][:, ::way])
        ]
        used.add(choice)
    assert len(used) == 18
    assert np.array_equal(tested[:, 0], arrays[TEST_IMAGES.name])


def test_augmentation_is_the_same_for_any_micro_batch_and_speed():
    write_idx_folder()
    augmented = {**IMAGES, "flip": True, "shift": 2}
    whole, _ = batches_seen(input=augmented)
    other = "epoch_iter.batch_per_device=3", "runtime.speed=off", "output.folder=other"
    assert np.array_equal(whole, batches_seen(*other, input=augmented)[0])


def test_a_class_that_is_only_in_the_test_split_gets_a_score():
    write_idx_folder()
    TEST_LABELS.write_bytes(idx_bytes([0, 1, 2, 3, 4, 5, 6, 0]))
    assert train(input=IMAGES).data_spec == {"input_shape": [1, 8, 8], "num_classes": 7}


def test_holding_out_the_only_sample_of_a_class_keeps_the_class():
    write_idx_folder()
    TRAIN_LABELS.write_bytes(idx_bytes(range(16)))
    assert train("input.val=0.9", input=IMAGES).data_spec["num_classes"] == 16


@pytest.mark.parametrize("labels", [TRAIN_LABELS, TEST_LABELS])
def test_a_label_beyond_the_models_classes_is_refused_before_training(labels):
    write_idx_folder(train=8)
    labels.write_bytes(idx_bytes([0, 1, 2, 0, 1, 2, 0, 9]))
    message = refusal("model.num_classes=3", input=IMAGES)
    assert "label 9" in message and "only 3 classes" in message
    assert train("model.num_classes=10", input=IMAGES).step == 2


def test_a_folder_with_no_test_files_trains_unscored():
    write_idx_folder()
    TEST_IMAGES.unlink()
    TEST_LABELS.unlink()
    assert set(train(input=IMAGES).metrics) == {"train_loss", "lr"}


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        (TRAIN_IMAGES, lambda old: old[:-1], "is cut off"),
        (TEST_IMAGES, lambda old: old[:9], "is cut off"),
        (TEST_LABELS, lambda old: gzip.compress(old)[:-6], "is cut off"),
        (TRAIN_IMAGES, lambda old: gzip.compress(old)[:-8] + bytes(8), "CRC check failed"),
        (TRAIN_IMAGES, lambda old: old[:4] + b"\xff" * 12 + old[16:], "is cut off"),
        (TRAIN_LABELS, lambda old: old + b"\n", "longer than it should be"),
        (TRAIN_LABELS, lambda old: b"", "not an IDX file"),
        (TRAIN_IMAGES, lambda old: b"<html>Not found</html>", "not an IDX file"),
        (TRAIN_LABELS, lambda old: idx_bytes([0, 1]), "has 2 labels"),
        (TRAIN_IMAGES, lambda old: idx_bytes(range(16)), "should hold images and labels"),
        (TRAIN_IMAGES, lambda old: idx_bytes(np.zeros((16, 0, 8))), "should hold images"),
        (TEST_IMAGES, lambda old: idx_bytes(np.zeros((8, 6, 6))), "images of (6, 6)"),
    ],
)
def test_a_damaged_file_is_named_with_the_cause(file, damage, cause):
    write_idx_folder()
    file.write_bytes(damage(file.read_bytes()))
    message = refusal(input=IMAGES)
    assert file.name in message and cause in message


@pytest.mark.parametrize("file", [TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS])
def test_a_missing_file_is_named(file):
    write_idx_folder()
    file.unlink()
    assert f"has no file like {file.name}" in refusal(input=IMAGES)


@pytest.mark.parametrize("split", ["train", "test"])
def test_an_empty_split_is_named(split):
    write_idx_folder(**{split: 0})
    assert f"the {split} split is empty" in refusal(input=IMAGES)


def test_two_data_sets_in_one_folder_are_refused():
    write_idx_folder()
    Path("images/letters-train-images-idx3-ubyte").write_bytes(TRAIN_IMAGES.read_bytes())
    assert "more than one file of train images" in refusal(input=IMAGES)


def test_no_folder_says_how_to_give_one():
    assert "input.folder=FOLDER" in refusal(input="idx_images")


def test_the_command_names_a_missing_folder_in_one_line():
    done = modmap("run", "fashion_mnist", "input.folder=nowhere")
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: can't read the folder") and "nowhere: No such file" in line
    assert not Path("runs/fashion_mnist").exists()

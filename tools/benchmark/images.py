"""How fast a folder of photos is fed."""

import statistics
import time

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from trainer import get_trainer

BATCH, SIDE, RESIZE = 32, 224, 256
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


def write_photos(folder, count):
    """JPEGs of ImageNet's usual size, 500 by 375, with smooth shapes and some grain."""
    random = np.random.default_rng(0)
    for number in range(count):
        shapes = Image.fromarray(random.integers(20, 236, (12, 16, 3), np.uint8))
        grain = random.integers(-8, 9, (375, 500, 1))
        pixels = (np.asarray(shapes.resize((500, 375))) + grain).clip(0, 255).astype(np.uint8)
        (folder / str(number % 4)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / str(number % 4) / f"{number}.jpg", quality=90)


class PillowPhotos(torch.utils.data.Dataset):
    """The same work for each sample: resize, a random crop and flip, and normalisation."""

    def __init__(self, folder):
        self.files = sorted(folder.glob("*/*.jpg"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = Image.open(self.files[index]).convert("RGB")
        image = image.resize([RESIZE * s // min(image.size) for s in image.size], Image.BILINEAR)
        left, top = (int(torch.randint(side - SIDE + 1, ())) for side in image.size)
        image = image.crop((left, top, left + SIDE, top + SIDE))
        if torch.rand(()) < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).float()
        return pixels.div_(255).sub_(MEAN).div_(STD), int(self.files[index].parent.name)


class Glance(torch.nn.Linear):
    """Reads one pixel, so that a step is nearly all feeding."""

    def __init__(self):
        super().__init__(3, 4)

    def forward(self, images):
        return super().forward(images[:, :, 0, 0])


class StepTimes(list):
    def on_step(self, trainer):
        self.append(time.perf_counter())


def by_modmap(photos, folder):
    data = {"name": "image_folder", "folder": str(photos), "test_fraction": 0, "flip": True}
    opts = {
        "input": {"input_name_py": data},
        "model": {
            "model_name_py": f"{__file__}:Glance",
            "forward_pass_py": "classification",
            "optimizer_py": {"name": "sgd", "lr": 0.01},
        },
        "epoch_iter": {"num_epochs": 2, "global_batch_size": BATCH},
        "distributed": {"num_gpus": 0},
        "output": {"gen_output_py": "summary", "folder": str(folder)},
    }
    times = StepTimes()
    get_trainer(opts).run(watchers=[times])
    return times[-1] - times[len(times) // 2 - 1]


def by_data_loader(photos, workers):
    """It only loads, where modmap's time includes its training steps."""
    loader = DataLoader(
        PillowPhotos(photos), BATCH, True, num_workers=workers, persistent_workers=workers > 0
    )
    for _ in range(2):
        began = time.perf_counter()
        for _ in loader:
            pass
    return time.perf_counter() - began


def second_epoch(scratch, count=640):
    photos, workers = scratch / "photos", torch.get_num_threads()
    write_photos(photos, count)
    rounds = [
        (
            by_modmap(photos, scratch / f"photos-{repeat}"),
            by_data_loader(photos, 0),
            by_data_loader(photos, workers),
        )
        for repeat in range(3)
    ]
    ours, alone, helped = (count / statistics.median(each) for each in zip(*rounds, strict=True))
    return (
        f"{ours / max(alone, helped):.1f} times as fast ({ours:,.0f} images a second, against "
        f"{alone:,.0f} with no workers and {helped:,.0f} with {workers})"
    )


MEASUREMENTS = {
    "photos": ("Second epoch of image_folder, against a DataLoader with Pillow", second_epoch),
}

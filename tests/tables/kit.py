"""Small tables, and short runs on them."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from trainer import get_trainer, load_run

BRIEF = "epoch_iter.num_epochs=1", "model.hidden=[4]", "output=summary"


def houses(count=60, seed=0):
    """Numbers, categories, booleans and empty cells; `price` follows from them, as does `band`."""
    import pandas as pd  # Here, since the ranks of many other tests import this file.

    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": random.uniform(400, 2500, count).round(2),
            "rooms": random.integers(1, 6, count),
            "city": random.choice(["Köln", "NA", "None", "Oslo, west"], count),
            "code": random.choice(["007", "012", "120"], count),
            "garden": random.random(count) < 0.5,
        }
    )
    frame["price"] = (300_000 + 200 * frame.area + 90_000 * (frame.city == "NA")).round(1)
    frame["band"] = np.where(frame.price > 620_000, "dear", "cheap")
    frame.loc[3::20, "area"] = frame.loc[5::20, "city"] = None
    return frame


def save(table, name="data.csv", **options):
    """`table` is a DataFrame, a dict of columns, or the file's text or bytes."""
    if isinstance(table, str | bytes):
        Path(name).write_bytes(table.encode() if isinstance(table, str) else table)
    else:
        import pandas as pd

        pd.DataFrame(table).to_csv(name, index=False, **options)
    return name


def conformance(folder):
    return {
        "name": "table",
        "path": str(save(houses(35), folder / "houses.csv")),
        "target": "price",
    }


def train(path, target, *overrides, folder="run", brief=BRIEF):
    """The finished trainer."""
    given = f"input.path={path}", f"input.target={target}", f"output.folder={folder}"
    trainer = get_trainer("table", [*given, *brief, *overrides])
    trainer.run()
    return trainer


def features(trainer):
    return {feature["name"]: feature for feature in trainer.data_spec["features"]}


def weights(folder="run"):
    return load_file(Path(folder, "model.safetensors"))


def encoded_by_hand(frame, spec):
    """As docs/tables.md says that the model takes a row."""
    inputs = np.zeros((len(frame), *spec["input_shape"]), np.float32)
    for feature in spec["features"]:
        column, offset = frame[feature["name"]], feature["offset"]
        if feature["kind"] == "category":
            for place, category in enumerate(feature["categories"]):
                inputs[:, offset + place] = column.fillna("").astype(str) == category
        else:
            inputs[:, offset] = ((column - feature["mean"]) / feature["scale"]).fillna(0)
            if feature["has_empty_flag"]:
                inputs[:, offset + 1] = column.isna()
    return torch.from_numpy(inputs)


def outputs_by_hand(frame, folder="run"):
    saved = load_run(folder)
    return saved.model(encoded_by_hand(frame, saved.data_spec)).detach().double().numpy()


def rows_of(trainer, split, name):
    """The values that the split has in a number column, undoing the scaling."""
    feature = features(trainer)[name]
    scaled = trainer.get_input_dataset(split).tensors[0][:, feature["offset"]].double().numpy()
    return (scaled * feature["scale"] + feature["mean"]).round().astype(int)

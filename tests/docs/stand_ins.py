"""The files and the hub's models that the pages take their reader to have, made up and tiny."""

import csv
import random
from pathlib import Path

from tests.support import write


def write_houses():
    """With the columns that docs/tables.md shows."""
    draw = random.Random(0)
    for name, count in (("houses.csv", 300), ("new_rows.csv", 3), ("next_year.csv", 20)):
        rows = [["id", "name", "area", "day", "city", "zip", "garden", "price"]]
        for row in range(count):
            area, day = round(draw.uniform(40, 200), 3), f"2024-{1 + row % 12:02}-{1 + row % 28:02}"
            place = draw.choice(["Oslo", "Bergen"]), draw.choice(["0150", "0151", "0152"])
            price = round(3000 * area + draw.uniform(0, 9000), 2)
            rows.append([row, f"House {name} {row}", area, day, *place, row % 3 == 0, price])
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def hub_folder(name):
    """Where the hub's cache, which the fixture `hub` has moved here, keeps that model."""
    repository, commit = f"hub/models--{name.replace('/', '--')}", "a" * 40
    write(f"{repository}/refs/main", commit)
    return f"{repository}/snapshots/{commit}"


def publish_image_model(name, save):
    from transformers import ViTImageProcessor

    ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(save(hub_folder(name)))

"""What the report shows of photos, labelled texts and chats."""

import base64
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from tests.images.kit import COLOURS, write_photos
from tests.language_models import kit as language
from tests.module_maps.experiments import train
from tests.pretrained import kit as pretrained
from tests.reports.kit import Page


def findings():
    return json.loads(Path("run/findings.json").read_text())


def test_photos_have_their_own_colours_and_their_classes_names():
    write_photos()
    data = {"name": "image_folder", "folder": "photos", "size": 8, "resize": 8}
    train("optimizer.lr=1e-9", input=data, output="report")
    assert findings()["mistakes"]
    for each in findings()["mistakes"]:
        shown = np.mean(Image.open(io.BytesIO(base64.b64decode(each["picture"]))), (0, 1))
        np.testing.assert_allclose(shown, COLOURS[each["true"]], atol=25)


def test_a_mistaken_text_is_shown_with_its_true_class():
    pretrained.bert(), pretrained.write_reviews()
    data = {"name": "labelled_text", "path": "reviews.csv", "target": "mood"}
    train(input=data, model={"name": "hf", "model_name": "./bert"}, output="report")
    assert findings()["mistakes"]
    for each in findings()["mistakes"]:
        assert (each["text"].removeprefix("[CLS] "), each["true"]) in pretrained.reviews()
        assert each["text"] in Page().texts


def test_a_chat_model_is_given_the_question_and_not_the_answer():
    language.save_model()
    language.write_lines([language.chat(f"the cat {n}", "no dog") for n in range(10)])
    data = {"name": "sft_dataset", "path": "chats.jsonl"}
    train(input=data, model={"name": "hf", "model_name": "./model"}, forward="sft", output="report")
    prompt = findings()["texts"][0]["prompt"]
    assert "the cat" in prompt and "assistant" in prompt and "no dog" not in prompt

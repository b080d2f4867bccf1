"""Training on token shards."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.language_models.kit import GPT, save_model, save_tokenizer, sentence, trainer_for
from tests.support import write
from trainer import DataError, evaluate_run, export_run, getModule, predict_run


def write_shards(*shards, folder="tokens", **manifest):
    Path(folder).mkdir()
    for number, tokens in enumerate(shards):
        np.array(tokens, "<u2").tofile(f"{folder}/{number}.bin")
    counts = {f"{number}.bin": len(tokens) for number, tokens in enumerate(shards)}
    write_manifest(folder, counts, **manifest)


def write_manifest(folder, counts, **changes):
    manifest = {"tokenizer": "owner/name", "vocab_size": 200, "end_token_id": 0, "dtype": "uint16"}
    write(f"{folder}/tokens.json", json.dumps({**manifest, "shards": counts, **changes}))


def tokenize(text, tokenizer, to):
    getModule("token_shards").make_shards([Path(write("text.txt", text))], tokenizer, Path(to))


def shards_trainer(*overrides, model=GPT, **options):
    data = {"name": "token_shards", "path": "tokens", "context": 8, **options}
    return trainer_for(data, *overrides, model=model, forward="language_model")


def targets_of(dataset):
    for ids, next_ids in dataset:
        is_real = next_ids != -100
        assert len(ids) == 8 and torch.equal(ids[is_real] + 1, next_ids[is_real])
        yield from next_ids[is_real].tolist()


def test_windows_cross_shards_and_the_splits_are_contiguous_and_apart():
    write_shards(range(13), [], range(13, 16), range(16, 100))
    trainer = shards_trainer(test_fraction=0.2)
    train, val = trainer.get_input_dataset("train").hold_out(0.25)
    assert list(targets_of(train)) == list(range(1, 60))
    assert list(targets_of(val)) == list(range(61, 80))
    assert list(targets_of(trainer.get_input_dataset("test"))) == list(range(81, 100))


def test_the_fingerprint_follows_the_tokens_and_not_the_folder():
    for folder, first in (("tokens", 0), ("moved", 0), ("changed", 1)):
        write_shards(range(first, first + 100), folder=folder)
    own, moved, changed = (
        shards_trainer(path=folder).get_input_dataset("train").fingerprint()
        for folder in ("tokens", "moved", "changed")
    )
    assert own == moved != changed


def test_damaged_shards_are_refused():
    with pytest.raises(DataError, match="modmap tokenize"):
        shards_trainer().run()
    write_shards(range(150, 250))
    with pytest.raises(DataError, match="has only 200 ids"):
        shards_trainer().run()
    write_manifest("tokens", {"0.bin": 101})
    with pytest.raises(DataError, match=r"0.bin has 200 bytes"):
        shards_trainer("output.folder=short").run()
    write_manifest("tokens", {"0.bin": 100}, dtype="int8")
    with pytest.raises(DataError, match=r"tokens.json: dtype"):
        shards_trainer("output.folder=unknown").run()


@pytest.mark.parametrize("model", [GPT, {"name": "hf", "model_name": "./model"}], ids=["gpt", "hf"])
def test_a_run_continues_a_prompt_to_the_end_token_and_scores_other_shards_whole(model):
    _, tokenizer = save_model()
    tokenize("the cat sat on a mat</s>" * 40, "model", "tokens")
    trainer = shards_trainer("epoch_iter.num_steps=80", "input.val=0.1", model=model)
    trainer.run()
    shutil.rmtree("tokens")
    assert predict_run("run", "the cat", length=20) == {"prediction": [" sat on a mat"]}
    tokenize("the dog sat", "model", "other")
    ids = torch.tensor([tokenizer("the dog sat</s>")["input_ids"]])
    scores = trainer.model(ids[:, :-1])
    expected = torch.nn.functional.cross_entropy(getattr(scores, "logits", scores)[0], ids[0, 1:])
    scored = evaluate_run("run", ["input.path=other"])["test_loss"]
    assert scored == pytest.approx(expected.item(), abs=1e-5)


def test_the_shards_of_another_tokenizer_are_refused():
    save_model()
    save_tokenizer(kind="pieces")
    tokenize(sentence(0, 99), "tokenizer", "other")
    with pytest.raises(DataError, match="whose ids aren't those of"):
        shards_trainer(path="other", model={"name": "hf", "model_name": "./model"}).run()
    tokenize(sentence(0, 99), "model", "tokens")
    shards_trainer("output.folder=own").run()
    with pytest.raises(DataError, match="whose ids aren't those of"):
        evaluate_run("own", ["input.path=other"])


MEASURING = """
    import json, os, re, sys
    from pathlib import Path
    from trainer import get_trainer

    class Watch:
        def on_step(self, trainer):
            self.files = len(os.listdir("/proc/self/fd"))

    def used():
        peak = re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())
        return {"megabytes": int(peak[1]) / 1024, "files": watch.files}

    watch, found = Watch(), []
    for folder, steps in (("small", 3), ("medium", 3), ("large", 40)):
        opts = {
            "input": {"input_name_py": {"name": "token_shards", "path": folder, "context": 256,
                                        "test_fraction": 0}, "num_workers": 0},
            "model": {"model_name_py": "first.py", "forward_pass_py": "first.py",
                      "optimizer_py": {"name": "sgd", "lr": 0.1}},
            "epoch_iter": {"num_steps": steps, "global_batch_size": 256},
            "distributed": {"num_gpus": 0},
            "output": {"gen_output_py": "summary"},
        }
        get_trainer(opts).run(watchers=[watch])
        found.append(used())
    print(json.dumps(found))
"""
FIRST = """
    import torch

    def init_model(self):
        return torch.nn.Linear(1, 1)

    def gen_forward_pass_builder_fun(self, model, is_train):
        return lambda batch: model(batch[0][:, :1].float()).mean()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_and_open_files_grow_neither_with_the_corpus_nor_with_what_was_read():
    # Sparse files of 2 MB, 2 GB and 200 GB. The 10,000 windows read of the last lie on 40 MB.
    for folder, count, tokens in (
        ("small", 1, 10**6),
        ("medium", 1, 10**9),
        ("large", 200, 5 * 10**8),
    ):
        write_manifest(folder, {f"{number}.bin": tokens for number in range(count)})
        for number in range(count):
            with open(f"{folder}/{number}.bin", "wb") as file:
                file.truncate(2 * tokens)
    write("first.py", FIRST)
    done = subprocess.run([sys.executable, write("measure.py", MEASURING)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    small, *larger = json.loads(done.stdout)
    for used in larger:
        assert used["megabytes"] < small["megabytes"] + 15 and used["files"] <= small["files"]


def test_the_export_has_the_shards_tokenizer_though_the_models_folder_has_none():
    _, tokenizer = save_model()
    tokenizer.save_pretrained("words")
    for file in Path("model").glob("tokenizer*"):
        file.unlink()
    corpus = Path(write("corpus.txt", sentence(0, 100)))
    getModule("token_shards").make_shards([corpus], "words", Path("tokens"))
    data = {"name": "token_shards", "path": "tokens", "context": 8}
    trainer_for(data, model={"name": "hf", "model_name": "./model"}).run()
    assert type(tokenizer).from_pretrained(export_run("run")).get_vocab() == tokenizer.get_vocab()

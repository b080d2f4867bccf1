import http.server
import json
import logging
import os
import threading
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from torch.nn import functional
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageClassification,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    GenerationConfig,
    GPT2LMHeadModel,
)
from transformers.utils.hub import cached_file, hf_api

from tests.conformance import train
from tests.pretrained import kit
from tests.support import write
from trainer import (
    CheckpointError,
    ComponentFactory,
    DataError,
    OptsError,
    export_run,
    get_trainer,
    load_run,
    predict_run,
    read_metrics,
)

IDS = torch.arange(16).reshape(2, 8)


def create(name, **options):
    return ComponentFactory.create_model("hf", name, **options)


def test_the_factory_gives_the_pretrained_model_itself():
    model = create("distilbert/distilgpt2", dropout=0)
    assert type(model) is GPT2LMHeadModel and all(each.training for each in model.modules())
    united_states_of = torch.tensor([[464, 1578, 1829, 286]])
    assert model(united_states_of).logits[0, -1].argmax() == 2253  # " America"


def test_a_lora_model_records_the_commit_of_its_base():
    state = create("distilbert/distilgpt2", lora=True).state_dict()
    record = json.loads(bytes(state["frozen_base"].tolist()))
    assert (
        record["revision"] == Path(cached_file("distilbert/distilgpt2", "config.json")).parent.name
    )
    with pytest.raises(CheckpointError, match=f"Set model.revision={record['revision']}"):
        create(kit.gpt2(), lora=True).load_state_dict(state)


def test_the_first_loss_is_that_of_plain_transformers():
    opts = kit.language(kit.gpt2(), dropout=0, steps=1)
    get_trainer(opts, ["epoch_iter.shuffle=false"]).run()
    text = Path("text.txt").read_text()
    ids = torch.tensor([sorted(set(text)).index(each) for each in text[:49]]).unfold(0, 9, 8)
    expected = AutoModelForCausalLM.from_pretrained("gpt2")(ids, labels=ids).loss
    assert read_metrics("run")[0]["train_loss"] == pytest.approx(expected.item(), rel=1e-5)


def test_the_export_is_a_whole_model_for_transformers():
    trainer = get_trainer(kit.language(kit.gpt2()))
    trainer.run()
    exported = AutoModelForCausalLM.from_pretrained(export_run("run"))
    assert torch.equal(exported(IDS).logits, trainer.model.eval()(IDS).logits)
    assert exported.config.use_cache and exported.generation_config.use_cache is not False


@pytest.mark.parametrize("lora", [False, True])
def test_the_export_has_the_template_and_end_token_of_training(lora):
    folder = kit.gpt2()
    # Settings at odds with each other, as some on the hub are, which transformers won't save.
    write("gpt2/generation_config.json", '{"eos_token_id": 2, "temperature": 0.6}')
    tokenizer = AutoTokenizer.from_pretrained(folder, extra_special_tokens=["[TURN]"])
    tokenizer.save_pretrained(folder)
    template = "{% for message in messages %}{{ message.content }} [TURN] {% endfor %}"
    chat = [{"role": "user", "content": "the film"}, {"role": "assistant", "content": "good"}]
    path = write("chats.jsonl", json.dumps({"messages": chat}))
    data = {"name": "sft_dataset", "path": path, "chat_template": template}
    train(kit.experiment(data, folder, "sft", steps=1, lora=lora), "run")
    exported = export_run("run")
    assert AutoTokenizer.from_pretrained(exported).chat_template == template
    generation = GenerationConfig.from_pretrained(exported)
    assert (generation.eos_token_id, generation.temperature) == ([2, len(tokenizer) - 1], 0.6)


@pytest.mark.parametrize(("dropout", "is_random"), [(None, True), (0, False)])
def test_a_dropout_of_0_switches_every_dropout_off(dropout, is_random):
    lora = {"lora_dropout": 0.5, "init_lora_weights": False}
    for model in (
        create(kit.gpt2(), dropout=dropout, lora=lora),
        create(kit.bert(), task="sequence_classification", dropout=dropout),
    ):
        assert torch.equal(model(IDS).logits, model(IDS).logits) != is_random


def test_weights_load_as_fp32_whatever_the_file_holds():
    folder = kit.gpt2(dtype=torch.bfloat16)
    assert create(folder).dtype == torch.float32
    assert create(folder, dtype="fp16").dtype == torch.float16


def test_images_reach_weights_of_another_dtype():
    weights, _ = train(kit.images(kit.resnet(), dtype="bf16"), "run")
    assert weights["classifier.1.weight"].dtype == torch.bfloat16


def test_config_overrides_apply_and_bad_ones_are_refused():
    folder = kit.gpt2()
    assert create(folder, dropout=0.3, config={"attn_pdrop": 0.2}).transformer.drop.p == 0.3
    assert create(folder, dropout=0.3, config={"attn_pdrop": 0.2}).config.attn_pdrop == 0.2
    with pytest.raises(OptsError, match=r"model\.config\.n_layers: .*Did you mean 'n_layer'"):
        create(folder, config={"n_layers": 1})
    with pytest.raises(OptsError, match=r"model\.config\.n_layer: .*int"):
        create(folder, config={"n_layer": "many"})


def test_a_backbone_weight_that_would_start_at_random_is_refused():
    folder = kit.gpt2()
    with pytest.raises(DataError, match=r"another shape for 1 .* transformer\.wpe\.weight"):
        create(folder, config={"n_positions": 32})
    weights = load_file("gpt2/model.safetensors")
    del weights["transformer.h.1.mlp.c_fc.bias"]
    save_file(weights, "gpt2/model.safetensors")
    for task in "causal_lm", "sequence_classification":
        with pytest.raises(DataError, match=r"lacks 1 .* transformer\.h\.1\.mlp\.c_fc\.bias"):
            create(folder, task=task)


def test_loading_is_quiet_but_for_unused_backbone_weights(capfd, caplog):
    bert, gpt2 = kit.bert(), kit.gpt2()
    capfd.readouterr()
    with caplog.at_level(logging.WARNING):
        create(bert, task="sequence_classification")
        assert capfd.readouterr() == ("", "") and not caplog.text
        create(gpt2, config={"n_layer": 1})
    assert "doesn't use: transformer.h.1." in caplog.text


def test_a_head_is_kept_only_for_its_own_classes():
    folder = kit.bert(classes=["no", "yes"])
    saved = load_file("bert/model.safetensors")["classifier.weight"]
    assert torch.equal(create(folder).classifier.weight, saved)
    assert torch.equal(create(folder, classes=["no", "yes"]).classifier.weight, saved)
    other = create(folder, classes=["cat", "dog"])
    assert other.config.id2label == {0: "cat", 1: "dog"}
    assert not torch.isclose(other.classifier.weight, saved).any()


def test_freeze_changes_the_head_alone_and_no_statistics():
    opts = kit.images(kit.resnet(), freeze=True)
    before, (after, _) = load_file("resnet/model.safetensors"), train(opts, "run")
    first, _ = train(opts, "first", "epoch_iter.num_steps=1")
    backbone = [name for name in before if name.startswith("resnet.")]
    assert any("running_mean" in name for name in backbone)
    assert all(torch.equal(before[name], after[name]) for name in backbone)
    assert not torch.equal(first["classifier.1.weight"], after["classifier.1.weight"])


def test_an_image_classifiers_adapter_survives_export():
    trainer = get_trainer(kit.images(kit.resnet(), lora={"target_modules": ["convolution"]}))
    trainer.run()
    folder, images = export_run("run"), torch.randn(2, 3, 16, 16)
    config = AutoConfig.from_pretrained(folder / "base_config")
    base = AutoModelForImageClassification.from_pretrained(
        "resnet", config=config, ignore_mismatched_sizes=True
    )
    plain = PeftModel.from_pretrained(base, folder)
    assert torch.equal(plain(images).logits, trainer.model.eval()(images).logits)


def test_supervised_gives_a_loss_of_ones_own_the_logits():
    loss = write("own.py", "def own(prediction, target):\n    return (prediction**2).mean()\n")
    opts = kit.images(kit.resnet(), {"name": "supervised", "loss": f"{loss}:own"}, "regression")
    _, scores = train(opts, "run")
    dataset = get_trainer(opts).get_input_dataset("test")
    prediction = load_run("run").model(dataset.tensors[0]).logits
    assert scores["test_loss"] == pytest.approx(prediction.square().mean().item(), rel=1e-4)


def test_another_model_still_gets_a_mapping_as_one_argument():
    stages = write(
        "stages.py",
        """
        import torch

        class Model(torch.nn.Linear):
            def forward(self, features):
                return super().forward(features["x"])

        def get_input_dataset(self, split):
            return [({"x": torch.ones(2)}, 1)] * 4

        def init_model(self):
            return Model(2, 2)
        """,
    )
    opts = kit.experiment(stages, "", "classification")
    opts["model"]["model_name_py"] = stages
    weights, scores = train(opts, "run")
    logits = weights["weight"].sum(1) + weights["bias"]
    expected = functional.cross_entropy(logits, torch.tensor(1))
    assert scores["test_loss"] == pytest.approx(expected.item(), rel=1e-4)


def test_a_folder_is_relative_to_the_opts_file_and_moves_with_the_project(monkeypatch):
    kit.gpt2("project/models/tiny")
    opts = kit.language("models/tiny", lora=True)
    trainer = get_trainer(
        write("project/opts.json", json.dumps(opts)), ["output.folder=project/run"]
    )
    trainer.run()
    os.rename("project", "moved")
    monkeypatch.chdir("moved/models")
    assert torch.equal(load_run("../run").model(IDS).logits, trainer.model.eval()(IDS).logits)


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (lambda: kit.language("./gone"), "gone doesn't exist"),
        (lambda: kit.language(kit.gpt2() + "/model.safetensors"), "is a file: name its folder"),
        (lambda: kit.language("."), "has no config.json"),
        (lambda: kit.language(kit.bert()), "is an encoder"),
        (lambda: kit.images(kit.vit()), "of size 8, and the data's are 16 by 16"),
        (lambda: kit.language(kit.resnet()), "resnet: .*ResNetConfig"),
        (lambda: kit.images(kit.gpt2()), "gpt2: .*GPT2Config"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_in_a_line(opts, message):
    with pytest.raises(DataError, match=message) as refusal:
        get_trainer(opts()).run()
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [("input.context=17", "at most 16"), ("input.path=wide.txt", "has 50 different tokens")],
)
def test_tokens_that_the_model_has_no_place_for_are_refused(override, message):
    write("wide.txt", "".join(map(chr, range(48, 98))) * 5)
    with pytest.raises(DataError, match=message):
        get_trainer(kit.language(kit.gpt2()), [override]).run()


def saved_tiny(family, task, **settings):
    config = AutoConfig.for_model(family, **settings)
    task.from_config(config).save_pretrained(family)
    kit.save_tokenizer(family, pads=False)
    return str(Path(family).absolute())


SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
GEMMA = SIZES | {"num_key_value_heads": 2, "head_dim": 4, "vocab_size": kit.VOCABULARY}


def test_a_language_model_that_sees_the_next_token_is_refused():
    folder = saved_tiny(
        "gemma3_text", AutoModelForCausalLM, **GEMMA, use_bidirectional_attention=True
    )
    with pytest.raises(DataError, match="is an encoder"):
        create(folder)


def test_a_classifier_that_would_read_the_padding_is_refused():
    sizes = {"d_model": 8, "d_inner": 8, "n_layer": 1, "n_head": 2, "vocab_size": kit.VOCABULARY}
    opts = kit.moods(saved_tiny("xlnet", AutoModelForSequenceClassification, **sizes), dropout=0)
    with pytest.raises(DataError, match=r"last position.*model\.config\.summary_type=first"):
        train(opts, "run")
    assert_padding_changes_nothing(opts, "model.config.summary_type=first")


def test_a_classifier_of_text_and_images_is_told_the_pad_token():
    parts = {
        "text_config": GEMMA | {"pad_token_id": 0},
        "vision_config": SIZES | {"image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    }
    folder = saved_tiny("gemma3", AutoModelForSequenceClassification, **parts)
    assert_padding_changes_nothing(kit.moods(folder, dropout=0))


def assert_padding_changes_nothing(opts, *overrides):
    brief = *overrides, "epoch_iter.num_steps=1"
    unpadded = train(opts, "unpadded", *brief, "epoch_iter.batch_per_device=1")
    torch.testing.assert_close(train(opts, "padded", *brief), unpadded, rtol=1e-4, atol=1e-5)


def test_a_models_own_settings_for_writing_change_no_prediction():
    data = {"name": "sft_dataset", "path": write("a.jsonl", '{"prompt": "so", "completion": " a"}')}
    train(kit.experiment(data, kit.gpt2(), "sft", steps=1, lora=True), "run")
    expected = predict_run("run", "the film", length=12)
    settings = {
        "no_repeat_ngram_size": 1,
        "forced_eos_token_id": 2,
        "return_dict_in_generate": True,
    }
    write("gpt2/generation_config.json", json.dumps(settings))
    assert predict_run("run", "the film", length=12) == expected


def test_a_damaged_weights_file_is_refused():
    file = Path(kit.gpt2(), "model.safetensors")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(DataError, match=r"can't load the .*gpt2"):
        create("gpt2")


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (404, "RepoNotFound", "the hub has no such name"),
        (404, "RevisionNotFound", "it has no revision 'v2'"),
        (403, "GatedRepo", "it is gated"),
        (403, "", "the hub didn't give it. Check the name and revision, the network"),
    ],
)
def test_the_hubs_refusals_are_short(status, code, message, monkeypatch):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        address = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(hf_api(), "endpoint", address)
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr(
            "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE",
            address + "/{repo_id}/resolve/{revision}/{filename}",
        )
        threading.Thread(target=hub.serve_forever, args=(0.01,)).start()
        try:
            with pytest.raises(DataError, match=message):
                create("some/model", revision="v2")
        finally:
            hub.shutdown()

import json
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from tests.conformance import train
from tests.pretrained import kit
from tests.ranks import on_ranks
from tests.support import write
from trainer import (
    CheckpointError,
    ComponentFactory,
    OptsError,
    evaluate_run,
    export_run,
    get_trainer,
    load_run,
    predict_run,
)

IDS = torch.arange(16).reshape(2, 8)
THAWED = "base_model.model.transformer.h.1.mlp.c_fc.weight"
#: Unfreezes a weight of the base after step 2, and freezes it again after step 4.
THAW = """
    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        weight = self.model.get_parameter("%s")
        if self.step == 2:
            weight.requires_grad_(True)
        if self.step == 4:
            weight.requires_grad_(False)

    def run_testing_net(self, split):
        return {**self.replaced("run_testing_net")(split), "test_age": self.step}
"""


def adapted(**options):
    return kit.language(kit.gpt2(), lora={"r": 2, "lora_dropout": 0.1}, **options)


def thawing(opts):
    opts["model"]["additional_override_py"] = write("thaw.py", THAW % THAWED)
    opts["epoch_iter"]["num_train_iteration_per_test"] = 1
    return opts


def logits(model):
    return model.eval()(IDS).logits


def assert_identical(outcome, expected):
    torch.testing.assert_close(outcome, expected, rtol=0, atol=0)


def test_saved_weights_hold_the_adapter_and_a_record_of_the_base():
    weights, _ = train(adapted() | {"algorithms": [{"name": "ema", "decay": 0.5}]}, "run")
    record = json.loads(bytes(weights.pop("frozen_base").tolist()))
    assert len(record["checksum"]) == 64
    assert len(weights) == 4 and all(".lora_" in name for name in weights)
    saved = [name for file in Path("run").rglob("*.safetensors") for name in load_file(file)]
    assert len(saved) > 12 and not [name for name in saved if "wte" in name or "mlp" in name]


@pytest.mark.parametrize(
    "setting", ["algorithms=[ema]", "distributed.activation_checkpointing=true"]
)
def test_a_resumed_run_is_bit_identical(setting):
    opts = adapted()
    assert_identical(train(opts, "stopped", setting, stop_at=[3]), train(opts, "whole", setting))


def test_recomputing_activations_changes_nothing():
    opts = adapted()
    recomputed = train(opts, "recomputed", "distributed.activation_checkpointing=true")
    assert_identical(recomputed, train(opts, "kept"))


def test_every_use_of_a_run_refuses_another_base():
    opts = adapted()
    train(opts, "run")
    fork = ["model.init_from=run", "output.folder=fork", "seed=1"]
    uses = [
        lambda: get_trainer(opts, ["epoch_iter.num_steps=7"]).run(),
        lambda: get_trainer(opts, fork).run(),
        lambda: load_run("run"),
        lambda: evaluate_run("run"),
        lambda: predict_run("run", "the", length=2),
        lambda: export_run("run"),
    ]
    other = AutoModelForCausalLM.from_pretrained("gpt2")
    other.transformer.wpe.weight.data[-1, -1] += 1e-6
    other.save_pretrained("gpt2")
    for use in uses:
        with pytest.raises(
            CheckpointError, match=r"another base: gpt2 \(fp32, checksum \w+\), not"
        ):
            use()
    kit.gpt2()
    for use in uses:
        use()


def test_a_copy_of_the_base_is_accepted_and_another_dtype_is_named():
    train(adapted(), "run")
    shutil.copytree("gpt2", "copy")
    assert evaluate_run("run", ["model.model_name=copy"]) == evaluate_run("run")
    with pytest.raises(CheckpointError, match=r"Set model\.dtype=fp32"):
        evaluate_run("run", ["model.dtype=bf16"])


@pytest.mark.parametrize("revision", [None, "main"])
def test_a_run_keeps_to_its_commit_when_the_hubs_branch_moves_on(revision, monkeypatch):
    def publish(commit, seed):
        kit.gpt2(f"hub/models--owner--tiny/snapshots/{commit}", seed)
        write("hub/models--owner--tiny/refs/main", commit)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    publish("a" * 40, seed=0)
    opts = kit.language("owner/tiny", lora=True, revision=revision)
    expected = train(opts, "whole")[0]
    train(opts, "run", "epoch_iter.num_steps=3")
    Path("run/model.safetensors").unlink()
    publish("b" * 40, seed=1)
    assert_identical(train(opts, "run")[0], expected)
    assert evaluate_run("run") == evaluate_run("whole")
    train(opts, "fork", "model.init_from=run")
    with pytest.raises(CheckpointError, match="another base"):
        evaluate_run("run", [f"model.revision={'b' * 40}"])


def test_a_base_weight_that_was_trained_for_a_while_is_saved():
    opts = thawing(adapted())
    trainer = get_trainer(opts)
    trainer.run()
    weights = load_file("run/model.safetensors")
    assert [name for name in weights if ".lora_" not in name] == [THAWED, "frozen_base"]
    assert_identical(logits(load_run("run").model), logits(trainer.model))
    assert_identical(train(opts, "stopped", stop_at=[1, 3, 5])[0], weights)
    # An adapter alone would lose it.
    exported = AutoModelForCausalLM.from_pretrained(export_run("run"))
    torch.testing.assert_close(logits(exported), logits(trainer.model))


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.neg_(),
        lambda weight: weight.copy_(weight.flip(1)),
        lambda weight: weight[3, 5].copy_(weight[3, 5].nextafter(torch.tensor(9.0))),
    ],
)
def test_a_base_weight_that_was_written_to_is_saved(change):
    model, fresh = (ComponentFactory.create_model("hf", kit.gpt2(), lora=True) for _ in range(2))
    change(model.get_input_embeddings().weight.data)
    fresh.load_state_dict(model.state_dict())
    assert_identical(fresh.get_output_embeddings().weight, model.get_input_embeddings().weight)


BEST_IS_FIRST = "output.best={metric: test_age, mode: min}"


def test_the_best_weights_from_before_an_unfreezing_have_the_original_base():
    opts = thawing(adapted())
    trainer = get_trainer(opts, [BEST_IS_FIRST])
    trainer.run()
    train(opts, "first", "epoch_iter.num_steps=1")
    for model in trainer.model, load_run("run").model:
        assert_identical(logits(model), logits(load_run("first").model))


def variations(plain, thawed, *overrides):
    name = "-".join(overrides)
    recomputed = "algorithms=[ema]", "distributed.activation_checkpointing=true"
    return {
        "plain": train(plain, f"{name}plain", *overrides, *recomputed),
        "resumed": train(plain, f"{name}resumed", *overrides, *recomputed, stop_at=[3]),
        "thawed": train(thawed, f"{name}thawed", *overrides, stop_at=[5]),
        "best": train(thawed, f"{name}best", *overrides, BEST_IS_FIRST),
    }


def under_each_strategy(plain, thawed):
    return [variations(plain, thawed, f"distributed.strategy={each}") for each in ("ddp", "fsdp")]


def test_two_ranks_save_what_one_does():
    plain, thawed = adapted(dropout=0), thawing(adapted(dropout=0))
    alone = variations(plain, thawed)
    for outcomes in on_ranks(2, under_each_strategy, plain, thawed)[0]:
        assert_identical(outcomes["resumed"], outcomes["plain"])
        torch.testing.assert_close(outcomes, alone, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("lora", [True, {"bias": "all", "target_modules": ["wte", "c_fc"]}])
@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings")
def test_the_exported_adapter_gives_the_same_logits_in_plain_peft(lora):
    trainer = get_trainer(kit.language(kit.gpt2(), lora=lora))
    trainer.run()
    base = AutoModelForCausalLM.from_pretrained("gpt2")
    before = logits(base)
    plain = PeftModel.from_pretrained(base, export_run("run"))
    assert_identical(logits(plain), logits(trainer.model))
    assert not torch.allclose(logits(plain), before, atol=1e-3)


@pytest.mark.parametrize(
    ("lora", "message"),
    [
        ({"lora_alfa": 4}, "no option 'lora_alfa'. Did you mean 'lora_alpha'"),
        ({"r": "high"}, "r: .*integer"),
    ],
)
def test_bad_options_are_refused_at_assembly(lora, message):
    with pytest.raises(OptsError, match=message):
        get_trainer(kit.language("no-such-model", lora=lora))


def test_a_target_that_the_model_lacks_is_refused():
    with pytest.raises(OptsError, match=r"model\.lora: .*q_proj"):
        get_trainer(kit.language(kit.gpt2(), lora={"target_modules": ["q_proj"]})).run()


@pytest.mark.parametrize(
    "lora",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["wte"]},
        {"target_modules": ["wte"], "ensure_weight_tying": True},
        {"modules_to_save": ["lm_head"]},
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_merging_what_was_learnt_on_a_tied_layer_leaves_the_other_alone(lora):
    trainer = get_trainer(thawing(kit.language(kit.gpt2(), lora=lora, steps=3)))
    trainer.run()
    exported = AutoModelForCausalLM.from_pretrained(export_run("run"))
    torch.testing.assert_close(logits(exported), logits(trainer.model))

"""The built-in models train alike under either strategy, and as in one process."""

import pytest

from tests.distributed import kit
from tests.distributed.kept_ranks import on_kept_ranks
from tests.support import write
from trainer import get_trainer

IMAGES = {"name": "synthetic", "shape": [3, 8, 8], "train_size": 24, "test_size": 7}
SGD = {"name": "sgd/no_decay", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}


def _result(input_name, model, output, *overrides):
    opts = {"input": {"input_name_py": input_name}, "model": model, "output": output}
    opts["epoch_iter"] = {"global_batch_size": 8, "num_steps": 3}
    return get_trainer(opts, overrides).run()


@kit.under_both
def test_a_gpt_ends_with_the_weights_and_sample_of_one_process(strategy):
    text = {"name": "text", "path": write("text.txt", "to be or not to be, " * 30), "context": 8}
    model = {
        "model_name_py": {"name": "gpt", "layers": 2, "heads": 2, "width": 8},
        "forward_pass_py": "language_model",
        "optimizer_py": SGD,
        "parameter_update_py": {"name": "standard", "clip_norm": 0.5},
    }
    output = {"gen_output_py": {"name": "text_sample", "length": 12}, "folder": "run"}
    (alone,) = on_kept_ranks(1, _result, text, model, output, "output.folder=alone")
    options = f"distributed.strategy={strategy}", "distributed.activation_checkpointing=true"
    for result in on_kept_ranks(2, _result, text, model, output, *options):
        assert result["sample"] == alone["sample"]
        assert result["metrics"]["test_loss"] == pytest.approx(alone["metrics"]["test_loss"])
    kit.assert_close(kit.saved_weights(), kit.saved_weights("alone"))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    "model",
    [
        {"model_name_py": "mlp", "optimizer_py": SGD},
        {"model_name_py": {"name": "convnet", "channels": [4, 4]}, "optimizer_py": SGD},
        {
            "model_name_py": {"name": "resnet", "blocks": [1, 2], "width": 4},
            "parameter_update_py": "nesterov_step",
        },
    ],
    ids=["mlp", "convnet", "resnet"],
)
def test_the_strategies_agree(model, precision):
    model = {**model, "forward_pass_py": "classification"}
    for strategy in ("ddp", "fsdp"):
        output = {"gen_output_py": "summary", "folder": strategy}
        options = f"distributed.strategy={strategy}", f"runtime.precision={precision}"
        speed = "off" if precision == "bf16" else "auto"  # Other kernels would round otherwise.
        on_kept_ranks(2, _result, IMAGES, model, output, *options, f"runtime.speed={speed}")
    kit.assert_close(kit.saved_weights("fsdp"), kit.saved_weights("ddp"))

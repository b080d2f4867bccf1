import copy

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

from module_maps.models.dcgan import DCGAN
from tests.module_maps.experiments import SYNTHETIC, logged, refusal, stop_at, train
from tests.ranks import on_ranks
from tests.support import write
from trainer import load_run

GAN = {"model": {"name": "dcgan", "latent": 4, "width": 4}, "forward": "adversarial"}

TWO_OPTIMIZERS = """
    import torch

    def gen_optimizer_fun(self, model):
        return {
            "discriminator": torch.optim.Adam(model.discriminator.parameters(), 0.01),
            "generator": torch.optim.RMSprop(model.generator.parameters(), 0.002, momentum=0.5),
        }
"""


def test_a_step_equals_the_two_turns_of_a_plain_loop(monkeypatch):
    noise = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(DCGAN, "generate", lambda model, count: model.generator(noise[:count]))
    data = {**SYNTHETIC, "train_size": 8}
    start = train("optimizer.lr=0", "output.folder=start", **GAN, input=data)
    real, model = start.get_input_dataset("train").tensors[0], copy.deepcopy(start.model).train()
    trained = train("optimizer.lr=0.1", **GAN, input=data).model

    def judged(images, label):
        chance = model.discriminator(images).sigmoid()
        return functional.binary_cross_entropy(chance, torch.full_like(chance, label))

    def turn(network, loss):
        model.zero_grad()
        loss.backward()
        torch.optim.SGD(network.parameters(), 0.1).step()
        return loss.item()

    losses = []
    for _ in range(2):
        turn(model.discriminator, judged(real, 1) + judged(model.generator(noise), 0))
        losses.append(turn(model.generator, judged(model.generator(noise), 1)))
    assert logged("train_generator_loss") == pytest.approx(losses, rel=1e-4)
    torch.testing.assert_close(dict(trained.named_parameters()), dict(model.named_parameters()))


def undisturbed_and_stopped(optimizer):
    update = {"name": "standard", "schedule": "linear"}
    data = {**SYNTHETIC, "train_size": 30}
    stages = {**GAN, "input": data, "optimizer": optimizer, "update": update, "steps": 7}
    train("output.folder=whole", **stages)
    stop_at(2, **stages)
    stop_at(5, **stages)
    train(**stages)


def test_two_optimizers_and_batch_norm_on_two_ranks_resume_exactly_mid_epoch():
    on_ranks(2, undisturbed_and_stopped, write("two.py", TWO_OPTIMIZERS))
    resumed, whole = (load_file(f"{folder}/model.safetensors") for folder in ("run", "whole"))
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)
    assert whole["generator.2.running_mean"].any() and whole["discriminator.3.running_mean"].any()
    for name in ("train_loss", "train_generator_loss", "test_loss"):
        assert logged(name) == logged(name, "whole") != []
    assert logged("lr_generator") == pytest.approx([0.002 * (1 - t / 7) for t in range(7)])


def test_samples_are_tiled_and_the_generator_loads():
    train(**GAN, output={"name": "image_sample", "count": 5})
    assert Image.open("run/samples.png").size == (3 * 10, 2 * 10)
    assert load_run("run").model.generate(3).shape == (3, 1, 8, 8)


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        ({"forward": "adversarial"}, "generate and discriminator"),
        ({"output": "image_sample"}, "generate(count)"),
        ({**GAN, "input": {**SYNTHETIC, "shape": [1, 6, 6]}}, "multiples of 4"),
        ({**GAN, "forward": "classification"}, "forward=adversarial"),
    ],
)
def test_stages_that_dont_go_together_are_refused(stages, cause):
    assert cause in refusal(**stages)

"""Each rewrite and kernel gives what torch's own functions give."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from trainer.speed import kernels
from trainer.speed.programs import applies, make_program, mute_empty_means
from trainer.speed.tracing import Trace

either_precision = pytest.mark.parametrize("is_bf16", [False, True], ids=["float64", "bf16"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(own, expected, tensors, is_bf16):
    """The result, the gradients and the tensors afterwards. In bf16, no worse than torch's is."""

    def outcome(function, dtype, autocasts):
        given = [t if t is None else t.detach().to(dtype, copy=True) for t in tensors]
        trained = [
            g for g, t in zip(given, tensors, strict=True) if t is not None and t.requires_grad
        ]
        for each in trained:
            each.requires_grad_()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
            result = function(*given)
        slopes = torch.linspace(-1, 2, result.numel()).sin().view(result.shape)
        gradients = torch.autograd.grad((result * slopes).sum(), trained)
        return [result, *gradients, *(each for each in given if each is not None)]

    exact = outcome(expected, torch.float64, False)
    if not is_bf16:
        torch.testing.assert_close(outcome(own, torch.float64, False), exact, rtol=1e-9, atol=1e-9)
        return
    rounded = outcome(own, torch.float32, True), outcome(expected, torch.float32, True)
    for ours, torchs, truth in zip(*rounded, exact, strict=True):
        assert ours.dtype == torchs.dtype
        assert (ours - truth).norm() <= 2 * (torchs - truth).norm() + 0.01 * truth.norm()


def weights(*shape):
    return torch.randn(shape, requires_grad=True)


@either_precision
@pytest.mark.parametrize("scales", [(1, 2, 0.5), (1, -2, 0.5), (1, 0, -0.5)])
@pytest.mark.parametrize(
    "window", [(2, None, 0, 1, False), (3, 2, 1, 1, False), (3, 1, 0, 1, False), (2, 2, 0, 2, True)]
)
def test_pooling_before_batch_norm(is_bf16, scales, window):
    def own(images, filters, weight, bias, *statistics):
        images = functional.conv2d(images, filters)
        return kernels.normed_pool(images, statistics, weight, bias, (0.3, 1e-3), window)

    def expected(images, filters, weight, bias, *statistics):
        images = functional.conv2d(images, filters)
        normed = functional.batch_norm(images, *statistics, weight, bias, True, 0.3, 1e-3)
        return functional.max_pool2d(normed, *window)

    scale = torch.tensor(scales, dtype=torch.float32, requires_grad=True)
    tensors = weights(4, 2, 9, 8), weights(3, 2, 2, 2), scale, weights(3), *torch.rand(2, 3)
    assert_same(own, expected, tensors, is_bf16)


@either_precision
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("options", [((1, 1), (0, 0)), ((2, 3), (1, 2))])
def test_the_first_convolution(is_bf16, has_bias, options):
    tensors = torch.randn(3, 2, 9, 8), weights(16, 2, 3, 2), weights(16) if has_bias else None
    own, expected = kernels.first_convolution, functional.conv2d
    assert_same(lambda *t: own(*t, *options), lambda *t: expected(*t, *options), tensors, is_bf16)


@either_precision
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_linear_layer_by_rows(is_bf16, has_bias):
    tensors = weights(5, 7), weights(6, 7), weights(6) if has_bias else None
    assert_same(lambda *t: kernels.linear_by_rows(*t, 3), functional.linear, tensors, is_bf16)


@either_precision
@pytest.mark.parametrize("lengths", [(5, 5), (3, 6), (6, 3)])
@pytest.mark.parametrize(("is_causal", "scale"), [(True, None), (False, 0.2)])
def test_attention_by_products(is_bf16, lengths, is_causal, scale):
    tensors = (
        weights(2, 3, lengths[0], 8),
        weights(2, 3, lengths[1], 8),
        weights(2, 3, lengths[1], 4),
    )
    assert_same(
        lambda *t: kernels.attention_by_products(*t, 0.0, is_causal, scale),
        lambda *t: functional.scaled_dot_product_attention(*t, is_causal=is_causal, scale=scale),
        tensors,
        is_bf16,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("chance", [0.01, 0.1, 0.5, 0.9])
def test_dropout_by_bits_has_the_rate_and_the_mean(dtype, chance):
    ones = torch.ones(100_001, 4, dtype=dtype, requires_grad=True)
    result = kernels.dropout_by_bits(ones, chance)
    is_dropped, spread = (result == 0).float(), 5 * (chance * (1 - chance) / len(ones)) ** 0.5
    # A column for each quarter of a random number.
    assert is_dropped.mean(0).tolist() == pytest.approx([chance] * 4, abs=spread)
    assert is_dropped[:, :2].prod(1).mean().item() == pytest.approx(chance**2, abs=2 * spread)
    assert result.double().mean().item() == pytest.approx(1, abs=0.004 + spread / (1 - chance))
    assert torch.equal(torch.autograd.grad(result.sum(), ones)[0], result)


def test_attention_drops_its_weights_at_the_rate():
    zeros, values = torch.zeros(200, 1, 16, 4), torch.eye(16).expand(200, 1, 16, 16)
    kept = kernels.attention_by_products(zeros, zeros, values, 0.25, False, None)
    assert (kept == 0).float().mean().item() == pytest.approx(0.25, abs=0.01)
    assert kept.max().item() == pytest.approx(1 / 16 / 0.75)


class Block(nn.Module):
    def __init__(self, wiring, **norm):
        super().__init__()
        self.wiring, self.pool = wiring, nn.MaxPool2d(3, 2, 1)
        self.first, self.norm = nn.Conv2d(2, 20, 3, padding=1), nn.BatchNorm2d(20, **norm)
        self.narrow = nn.Conv2d(10, 4, 1, stride=2)

    def forward(self, images):
        return self.wiring(self, self.first(images))


def plain(self, x):
    return self.pool(self.norm(x).relu_()).view(len(x), -1)


WIRINGS = {
    "plain": (plain, {}, True),
    "no statistics": (plain, {"track_running_stats": False}, True),
    "no weights": (plain, {"affine": False}, False),
    "second user": (lambda s, x: s.pool(s.norm(x).relu()) + x.square().mean(), {}, False),
    "residual": (lambda s, x: s.pool((s.norm(x) + x).relu()), {}, False),
    "normed twice": (lambda s, x: s.pool((y := s.norm(x)).relu_()) + y.mean(), {}, False),
    "narrow shortcut": (lambda s, x: s.narrow(s.pool(s.norm(x).relu())[:, :10]), {}, False),
}


def rewritten(module, inputs, rewrites):
    """Checks it against the eager module, and gives the code of the program."""
    eager, trace = copy.deepcopy(module.double()), Trace(module, inputs := inputs.double())
    trace.program = make_program(trace, rewrites, compiles=False)
    for _ in range(2):
        results = trace(inputs), eager(inputs)
        torch.testing.assert_close(*results)
        for each in results:
            each.sin().sum().backward()
    gradients = ([p.grad for p in each.parameters()] for each in (module, eager))
    torch.testing.assert_close(*gradients)
    torch.testing.assert_close(module.state_dict(), eager.state_dict())
    return trace.program.__self__.code


@pytest.mark.parametrize("name", WIRINGS)
def test_a_convolutional_block_however_it_is_wired(name):
    wiring, norm, is_fused = WIRINGS[name]
    rewrites = ["channels_last", "pool_first", "first_convolution"]
    code = rewritten(Block(wiring, **norm), torch.randn(3, 2, 7, 6), rewrites)
    assert ("normed_pool" in code) == is_fused
    assert ("first_convolution" in code) == (name != "narrow shortcut")


def test_pooling_first_needs_no_other_rewrite_for_a_view_to_work():
    assert "normed_pool" in rewritten(Block(plain), torch.randn(3, 2, 7, 6), ["pool_first"])


class Attending(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.wide, self.options = nn.Linear(256, 512), options

    def forward(self, rows):
        x = self.wide(rows).view(2, 2, 4, -1)
        return functional.scaled_dot_product_attention(x[:, :, :3], x, x.flip(2), **self.options)


def test_a_wide_layer_and_attention_in_a_graph(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    rewrites = ["linear_by_rows", "attention_by_products"]
    code = rewritten(Attending(is_causal=True, scale=0.1), torch.randn(4, 256), rewrites)
    assert all(name in code for name in rewrites)


@pytest.mark.parametrize("options", [{"attn_mask": torch.ones(3, 4) > 0}, {"dropout_p": 1e-6}])
def test_attention_with_a_mask_or_a_tiny_rate_is_left_to_torch(options):
    assert not applies(
        "attention_by_products", Trace(Attending(**options), torch.randn(4, 256)), []
    )


def test_a_graph_for_the_compiler_sends_nothing_back_from_a_mean_over_nothing():
    weight = weights(3)
    trace = Trace(lambda mask: (weight * mask).sum() / mask.sum(), torch.ones(3))
    graph = trace.copy_of_graph()
    mute_empty_means(graph.graph)
    graph.recompile()
    trace.program = graph.forward
    for mask, expected in (([0.0, 0, 0], [0, 0, 0]), ([1.0, 0, 1], [0.5, 0, 0.5])):
        assert torch.autograd.grad(trace(torch.tensor(mask)), weight)[0].tolist() == expected

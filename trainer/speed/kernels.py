"""Faster ways to the results of some of torch's functions, which rewrites put in their place."""

import math
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

_DRAWS = 1 << 16


def attention_by_products(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float, is_causal: bool, scale: Any
) -> Tensor:
    """For short sequences, two batched products beat the flash kernel, above all backwards."""
    queries, keys, values = (each.flatten(0, -3) for each in (query, key, value))
    hidden = -math.inf if is_causal else 0.0
    mask = query.new_full((query.shape[-2], key.shape[-2]), hidden).triu(1)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    weights = torch.baddbmm(mask, queries, keys.mT, alpha=scale).softmax(-1)
    weights = dropout_by_bits(weights, dropout_p) if dropout_p else weights
    return torch.bmm(weights, values).unflatten(0, query.shape[:-2])


def attention_by_cudnn(*arguments: Any, **keywords: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return functional.scaled_dot_product_attention(*arguments, **keywords)


def dropout_by_bits(inputs: Tensor, p: float) -> Tensor:
    """Four decisions from each random number. The chance is `p` to the nearest 1/65,536."""
    count, dropped = inputs.numel(), round(p * _DRAWS)
    words = torch.randint(-(2**63), 2**63 - 1, (-(-count // 4),), device=inputs.device)
    draws = words.view(torch.int16)[:count].view(inputs.shape)
    is_kept = draws >= dropped - _DRAWS // 2
    return inputs * is_kept.to(inputs.dtype).mul_(_DRAWS / (_DRAWS - dropped))


def normed_pool(
    images: Tensor, statistics: Any, weight: Tensor, bias: Tensor, norm: Any, window: Any
) -> Tensor:
    """Max pooling after BatchNorm in training, with the normalising done on the pooled pixels.

    A channel's normalising is monotonic, so the pixel to keep is known before it. Nothing else may
    need `images`: the backward pass writes their gradient over them, while they are in the cache.
    """
    least = 0 if is_fake(weight) else float(weight.detach().min())
    # A compiler fuses these itself. Under a weight of 0 all pixels tie, and the first is kept.
    if is_fake(weight) or (least <= 0 and not weight.all()):
        normed = functional.batch_norm(
            images, statistics[0], statistics[1], weight, bias, True, *norm
        )
        return functional.max_pool2d(normed, *window)
    images = images.contiguous(memory_format=torch.channels_last)
    return _NormedPool.apply(images, weight, bias, statistics, norm, window, least < 0)


class _NormedPool(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, images: Tensor, weight: Tensor, bias: Tensor, *options: Any
    ) -> Tensor:
        (means, variances), (momentum, epsilon), window, has_negative = options
        mean, variance = torch.batch_norm_update_stats(images, means, variances, momentum)
        signs = weight.sign().to(images.dtype)[:, None, None] if has_negative else None
        kept, places = functional.max_pool2d_with_indices(
            images if signs is None else images * signs, *window
        )
        kept = kept if signs is None else kept.mul_(signs)
        context.save_for_backward(images, kept, places, weight, mean, variance)
        context.epsilon = epsilon
        return functional.batch_norm(kept, mean, variance, weight, bias, eps=epsilon)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        images, kept, places, weight, mean, variance = context.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        fixed = mean, variance, None, None, False, context.epsilon, [True] * 3
        of_kept, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
            gradient, kept, weight, *fixed
        )
        # Through the mean and the variance, every pixel gets a linear function of itself.
        count, channels, height, width = images.shape
        inverse = (variance + context.epsilon).rsqrt()
        share = weight * inverse / -(count * height * width)
        slope = share * inverse * of_weight
        offset = share * of_bias - slope * mean
        rows = _pixels(images).view(-1, width * channels)
        torch.addcmul(offset.repeat(width), rows, slope.repeat(width), out=rows)
        _pixels(images).scatter_add_(1, _pixels(places), _pixels(of_kept))
        return images.detach(), of_weight, of_bias, *[None] * 4


def linear_by_rows(inputs: Tensor, weight: Tensor, bias: Tensor | None, parts: int) -> Tensor:
    """Each thread takes the rows of the weight that it updates, so they stay in its own cache."""
    factors = weight.unflatten(0, (parts, -1)), inputs.T.expand(parts, -1, -1)
    sums = torch.bmm(*factors) if bias is None else torch.baddbmm(bias.view(parts, -1, 1), *factors)
    return sums.flatten(0, 1).T


def first_convolution(images: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any) -> Any:
    """On the data itself, of few channels, the weights' gradient is faster as a product."""
    if torch.is_autocast_enabled("cpu"):
        dtype = torch.get_autocast_dtype("cpu")
        images, weight, bias = (
            images.to(dtype),
            weight.to(dtype),
            bias if bias is None else bias.to(dtype),
        )
    return _FirstConvolution.apply(images, weight, bias, stride, padding)


class _FirstConvolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Any, *options: Any) -> Tensor:
        context.save_for_backward(images)
        context.options, context.shape = options, weight.shape
        return functional.conv2d(
            images, weight.to(memory_format=torch.channels_last), bias, *options
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        (stride, (down, across)), shape = context.options, context.shape
        padded = functional.pad(context.saved_tensors[0], (across, across, down, down))
        windows = padded.unfold(2, shape[2], stride[0]).unfold(3, shape[3], stride[1])
        # With a last row of ones, for the bias.
        patches = padded.new_ones(len(padded), shape[1:].numel() + 1, *gradient.shape[2:])
        patches[:, :-1].unflatten(1, shape[1:]).copy_(windows.permute(0, 1, 4, 5, 2, 3))
        sums = torch.bmm(patches.flatten(2), gradient.permute(0, 2, 3, 1).flatten(1, 2)).sum(0)
        of_bias = sums[-1] if context.needs_input_grad[2] else None
        return None, sums[:-1].T.reshape(shape), of_bias, None, None


def _pixels(images: Tensor) -> Tensor:
    """Channels-last images as (image, pixel, channel), sharing their memory."""
    return images.permute(0, 2, 3, 1).view(len(images), -1, images.shape[1])

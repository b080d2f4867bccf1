"""Changes to a traced graph that keep its results. Each says whether it changed anything."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from trainer.speed import kernels
from trainer.speed._nodes import (
    ATTENTION,
    arguments_of,
    calls,
    depends_on_layout,
    pair,
    put,
    take_any_layout,
    value_of,
)
from trainer.speed.channels_last import is_narrow_shortcut

_RELUS = (functional.relu, torch.relu, torch.relu_, "relu", "relu_")
#: Past this, the weights that the products keep for the backward pass take too much memory.
_LONGEST_BY_PRODUCTS = 256


def channels_last(graph: Graph) -> bool:
    """For every convolution. The rule of that name must keep the layout from the user's code."""
    convolutions = [(node, own) for node, own in calls(graph, torch.conv2d) if _is_4d(own["input"])]
    if _has_narrow_shortcut(graph) or depends_on_layout(graph):
        return False
    if all(value_of(node).stride(1) == 1 for node, _ in convolutions):
        return False
    for node, own in convolutions:
        put(node, torch.conv2d, *{**own, "input": _laid_out(node, own["input"])}.values())
    take_any_layout(graph)
    return True


def linear_by_rows(graph: Graph) -> bool:
    """Where the weight is large and the batch small."""
    is_changed, parts = False, torch.get_num_threads()
    if depends_on_layout(graph):
        return False
    for node, own in calls(graph, functional.linear):
        inputs, weight = value_of(own["input"]), value_of(own["weight"])
        is_fit = inputs.is_cpu and inputs.ndim == weight.ndim == 2 and len(weight) % parts == 0
        if is_fit and parts > 1 and weight.numel() >= max(1 << 17, 2 * inputs.numel()):
            put(node, kernels.linear_by_rows, *own.values(), parts)
            is_changed = True
    if is_changed:
        take_any_layout(graph)
    return is_changed


def pool_first(graph: Graph) -> bool:
    """ReLU after max pooling has fewer pixels to work on, and so has BatchNorm on the CPU."""
    is_changed = False
    # The kernel's result is channels-last, and so is all that is computed from it.
    takes_any_layout = not (_has_narrow_shortcut(graph) or depends_on_layout(graph))
    for pool, own in calls(graph, functional.max_pool2d):
        source, *window, has_indices = own.values()
        if has_indices:
            continue
        if source.target in _RELUS and source.args and _is_last_use(source, pool):
            relu, source, is_changed = source, source.args[0], True
            pool.replace_input_with(relu, source)
            graph.erase_node(relu)
            with graph.inserting_after(pool):
                relu = graph.call_function(torch.relu, (pool,))
            relu.meta = pool.meta
            pool.replace_all_uses_with(relu)
            relu.args = (pool,)
        if (
            takes_any_layout
            and source.target is functional.batch_norm
            and source.next is pool
            and len(source.users) == 1
        ):
            images, mean, variance, weight, bias, is_training, *norm = arguments_of(source).values()
            is_spare = images.target is torch.conv2d and len(images.users) == 1
            if is_training and weight and bias and is_spare and value_of(images).is_cpu:
                put(pool, kernels.normed_pool, images, (mean, variance), weight, bias, norm, window)
                graph.erase_node(source)
                take_any_layout(graph)
                is_changed = True
    return is_changed


def first_convolution(graph: Graph) -> bool:
    is_changed = False
    for node, own in calls(graph, torch.conv2d):
        images, weight, bias, stride, padding, dilation, groups = own.values()
        is_plain = groups == 1 and pair(dilation) == (1, 1) and not isinstance(padding, str)
        is_first = _is_4d(images) and value_of(images).is_cpu and not value_of(images).requires_grad
        is_small = value_of(weight)[0].numel() < len(value_of(weight))
        is_last = value_of(node).stride(1) == 1 or "is_laid_out" in images.meta
        if is_plain and is_first and is_small and is_last:
            options = pair(stride), pair(padding)
            put(node, kernels.first_convolution, images, weight, bias, *options)
            is_changed = True
    return is_changed


def attention_by_products(graph: Graph) -> bool:
    is_changed = False
    for node, own in calls(graph, ATTENTION):
        query, key, value, mask, chance, is_causal, scale, is_grouped = own.values()
        shapes = [value_of(each).shape for each in (query, key, value)]
        is_short = all(len(s) > 2 and s[-2] <= _LONGEST_BY_PRODUCTS for s in shapes)
        is_plain = mask is None and not is_grouped and (not chance or _is_for_bits(chance))
        if is_plain and is_short and len({s[:-2] for s in shapes}) == 1:
            put(node, kernels.attention_by_products, query, key, value, chance, is_causal, scale)
            is_changed = True
    return is_changed


def attention_by_cudnn(graph: Graph) -> bool:
    nodes = [node for node, own in calls(graph, ATTENTION) if value_of(own["query"]).is_cuda]
    for node in nodes:
        node.target = kernels.attention_by_cudnn
    return bool(nodes)


def dropout_by_bits(graph: Graph) -> bool:
    is_changed = False
    for node, own in calls(graph, functional.dropout):
        inputs, chance, is_training, is_in_place = own.values()
        if is_training and not is_in_place and _is_for_bits(chance) and value_of(inputs).is_cpu:
            put(node, kernels.dropout_by_bits, inputs, chance)
            is_changed = True
    return is_changed


#: In the order in which they are applied and tried.
REWRITES: dict[str, Callable[[Graph], bool]] = {
    each.__name__: each
    for each in (
        channels_last,
        pool_first,
        first_convolution,
        linear_by_rows,
        attention_by_cudnn,
        attention_by_products,
        dropout_by_bits,
    )
}


def rivals(name: str) -> list[str]:
    """The rewrites that it takes the place of."""
    return [
        each for each in REWRITES if each.startswith("attention") and name.startswith("attention")
    ]


def _has_narrow_shortcut(graph: Graph) -> bool:
    return any(
        is_narrow_shortcut(value_of(own["weight"]).shape, pair(own["stride"]))
        for _, own in calls(graph, torch.conv2d)
    )


def _is_for_bits(chance: Any) -> bool:
    """Nearer to 0 or 1, sixteen bits would be too coarse."""
    return 0.01 <= chance <= 0.99


def _laid_out(before: Node, images: Node) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_method("to", (images,), {"memory_format": torch.channels_last})
    node.meta = {**images.meta, "is_laid_out": True}
    return node


def _is_last_use(relu: Node, pool: Node) -> bool:
    """Whether nothing else sees the ReLU's result, which in place is its input too."""
    source: Any = relu.args[0]
    is_fresh = source.target in (torch.conv2d, functional.batch_norm, operator.add)
    return relu.next is pool and len(relu.users) == len(source.users) == 1 and is_fresh


def _is_4d(node: Node) -> bool:
    return value_of(node).ndim == 4

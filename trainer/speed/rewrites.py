"""Changes to a traced graph that keep its results. Each says whether it changed anything."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

from trainer.speed import kernels
from trainer.speed.channels_last import is_narrow_shortcut

_ATTENTION = functional.scaled_dot_product_attention
_DROPOUTS = (
    *(functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d),
    *(functional.alpha_dropout, functional.feature_alpha_dropout),
)
_RELUS = (functional.relu, torch.relu, torch.relu_, "relu", "relu_")
#: The parameters of each function that a rewrite looks into, with their defaults.
_PARAMETERS: dict[Any, dict[str, Any]] = {
    _ATTENTION: dict.fromkeys(("query", "key", "value", "attn_mask"))
    | {"dropout_p": 0.0, "is_causal": False, "scale": None, "enable_gqa": False},
    torch.conv2d: dict.fromkeys(("input", "weight", "bias"))
    | {"stride": 1, "padding": 0, "dilation": 1, "groups": 1},
    functional.linear: dict.fromkeys(("input", "weight", "bias")),
    functional.batch_norm: dict.fromkeys(("input", "running_mean", "running_var", "weight", "bias"))
    | {"training": False, "momentum": 0.1, "eps": 1e-5},
    functional.max_pool2d: dict.fromkeys(("input", "kernel_size", "stride"))
    | {"padding": 0, "dilation": 1, "ceil_mode": False, "return_indices": False},
    functional.multi_head_attention_forward: dict.fromkeys(map(str, range(10))) | {"dropout_p": 0},
    **{each: {"input": None, "p": 0.5, "training": True, "inplace": False} for each in _DROPOUTS},
}
#: Past this, the weights that the products keep for the backward pass take too much memory.
_LONGEST_BY_PRODUCTS = 256


def channels_last(graph: Graph) -> bool:
    """For every convolution. The rule of that name must keep the layout from the user's code."""
    convolutions = [
        (node, own) for node, own in _calls(graph, torch.conv2d) if _is_4d(own["input"])
    ]
    shapes = [(_value(own["weight"]).shape, _pair(own["stride"])) for _, own in convolutions]
    if any(is_narrow_shortcut(*each) for each in shapes):
        return False
    if all(_value(node).stride(1) == 1 for node, _ in convolutions):
        return False
    for node, own in convolutions:
        _put(node, torch.conv2d, *{**own, "input": _laid_out(node, own["input"])}.values())
    _take_any_layout(graph)
    return True


def linear_by_rows(graph: Graph) -> bool:
    """Where the weight is large and the batch small."""
    is_changed, parts = False, torch.get_num_threads()
    for node, own in _calls(graph, functional.linear):
        inputs, weight = _value(own["input"]), _value(own["weight"])
        is_fit = inputs.is_cpu and inputs.ndim == weight.ndim == 2 and len(weight) % parts == 0
        if is_fit and parts > 1 and weight.numel() >= max(1 << 17, 2 * inputs.numel()):
            _put(node, kernels.linear_by_rows, *own.values(), parts)
            is_changed = True
    if is_changed:
        _take_any_layout(graph)
    return is_changed


def pool_first(graph: Graph) -> bool:
    """ReLU after max pooling has fewer pixels to work on, and so has BatchNorm on the CPU."""
    is_changed = False
    for pool, own in _calls(graph, functional.max_pool2d):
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
            source.target is functional.batch_norm
            and source.next is pool
            and len(source.users) == 1
        ):
            images, mean, variance, weight, bias, is_training, *norm = _arguments(source).values()
            is_spare = images.target is torch.conv2d and len(images.users) == 1
            if is_training and weight and bias and is_spare and _value(images).is_cpu:
                _put(
                    pool, kernels.normed_pool, images, (mean, variance), weight, bias, norm, window
                )
                graph.erase_node(source)
                is_changed = True
    return is_changed


def first_convolution(graph: Graph) -> bool:
    is_changed = False
    for node, own in _calls(graph, torch.conv2d):
        images, weight, bias, stride, padding, dilation, groups = own.values()
        is_plain = groups == 1 and _pair(dilation) == (1, 1) and not isinstance(padding, str)
        is_first = _is_4d(images) and _value(images).is_cpu and not _value(images).requires_grad
        is_small = _value(weight)[0].numel() < len(_value(weight))
        if is_plain and is_first and is_small and _value(node).stride(1) == 1:
            options = _pair(stride), _pair(padding)
            _put(node, kernels.first_convolution, images, weight, bias, *options)
            is_changed = True
    return is_changed


def attention_by_products(graph: Graph) -> bool:
    is_changed = False
    for node, own in _calls(graph, _ATTENTION):
        query, key, value, mask, chance, is_causal, scale, is_grouped = own.values()
        shapes = [_value(each).shape for each in (query, key, value)]
        is_short = all(len(s) > 2 and s[-2] <= _LONGEST_BY_PRODUCTS for s in shapes)
        if mask is None and not is_grouped and is_short and len({s[:-2] for s in shapes}) == 1:
            _put(node, kernels.attention_by_products, query, key, value, chance, is_causal, scale)
            is_changed = True
    return is_changed


def attention_by_cudnn(graph: Graph) -> bool:
    nodes = [node for node, own in _calls(graph, _ATTENTION) if _value(own["query"]).is_cuda]
    for node in nodes:
        node.target = kernels.attention_by_cudnn
    return bool(nodes)


def dropout_by_bits(graph: Graph) -> bool:
    is_changed = False
    for node, own in _calls(graph, functional.dropout):
        inputs, chance, is_training, is_in_place = own.values()
        if is_training and not is_in_place and 0.01 <= chance <= 0.99 and _value(inputs).is_cpu:
            _put(node, kernels.dropout_by_bits, inputs, chance)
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


def has_dropout(graph: Graph) -> bool:
    return any(own[key] and own.get("training", True) for _, own, key in _dropouts(graph))


def switch_dropout_off(graph: Graph) -> None:
    for node, own, key in _dropouts(graph):
        if (position := list(own).index(key)) < len(node.args):
            node.update_arg(position, 0.0)
        else:
            node.update_kwarg(key, 0.0)


def _dropouts(graph: Graph) -> Iterator[tuple[Node, dict[str, Any], str]]:
    """Each call that may drop values, with its arguments and the name of its chance."""
    for function, parameters in _PARAMETERS.items():
        for key in {"p", "dropout_p"} & parameters.keys():
            yield from ((node, own, key) for node, own in _calls(graph, function))


def _calls(graph: Graph, function: Any) -> list[tuple[Node, dict[str, Any]]]:
    return [(node, _arguments(node)) for node in graph.nodes if node.target is function]


def _arguments(node: Node) -> dict[str, Any]:
    defaults = _PARAMETERS[node.target]
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def _put(node: Node, function: Callable[..., Any], *arguments: Any) -> None:
    node.target, node.args, node.kwargs = function, arguments, {}


def _take_any_layout(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_method", target="view"):
        if not any(isinstance(each, torch.dtype) for each in node.args) and not node.kwargs:
            node.target = "reshape"


def _laid_out(before: Node, images: Node) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_method("to", (images,), {"memory_format": torch.channels_last})
    node.meta = images.meta
    return node


def _is_last_use(relu: Node, pool: Node) -> bool:
    """Whether nothing else sees the ReLU's result, which in place is its input too."""
    source: Any = relu.args[0]
    is_fresh = source.target in (torch.conv2d, functional.batch_norm, operator.add)
    return relu.next is pool and len(relu.users) == len(source.users) == 1 and is_fresh


def _value(node: Node) -> Tensor:
    """What Dynamo knows of it: its shape, strides and device."""
    return node.meta["example_value"]


def _is_4d(node: Node) -> bool:
    return _value(node).ndim == 4


def _pair(value: Any) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (*value, *value)[:2]

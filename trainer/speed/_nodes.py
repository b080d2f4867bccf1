"""Reads and changes the calls of a traced graph."""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

ATTENTION = functional.scaled_dot_product_attention
_DROPOUTS = (
    *(functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d),
    *(functional.alpha_dropout, functional.feature_alpha_dropout),
)
#: The parameters of each function that a rewrite looks into, with their defaults.
_PARAMETERS: dict[Any, dict[str, Any]] = {
    ATTENTION: dict.fromkeys(("query", "key", "value", "attn_mask"))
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
#: These share their input's memory in one layout, and copy it in another.
_RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "ravel", "contiguous"}
_WRITES = {"setitem", "iadd", "isub", "imul", "itruediv"}


def depends_on_layout(graph: Graph) -> bool:
    """Whether it reads by strides, or writes through a view. One batch might not show that."""
    for node in graph.nodes:
        name, source = _name(node), node.args[0] if node.args else None
        while isinstance(source, Node) and source.target is operator.getitem:
            source = source.args[0]
        writes = node.op.startswith("call") and (name in _WRITES or name.endswith("_"))
        is_view = isinstance(source, Node) and _name(source) in _RESHAPES
        if name == "as_strided" or (writes and is_view):
            return True
    return False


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
            yield from ((node, own, key) for node, own in calls(graph, function))


def calls(graph: Graph, function: Any) -> list[tuple[Node, dict[str, Any]]]:
    return [(node, arguments_of(node)) for node in graph.nodes if node.target is function]


def arguments_of(node: Node) -> dict[str, Any]:
    defaults = _PARAMETERS[node.target]
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def put(node: Node, function: Callable[..., Any], *arguments: Any) -> None:
    node.target, node.args, node.kwargs = function, arguments, {}


def take_any_layout(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_method", target="view"):
        if not any(isinstance(each, torch.dtype) for each in node.args) and not node.kwargs:
            node.target = "reshape"


def value_of(node: Node) -> Tensor:
    """What Dynamo knows of it: its shape, strides and device."""
    return node.meta["example_value"]


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", str(node.target))


def pair(value: Any) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (*value, *value)[:2]

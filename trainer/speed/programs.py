"""Makes what is run in a traced graph's place: the graph, rewritten and perhaps compiled."""

import operator
import os
import shutil
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule

from trainer.engine.signals import children_that_carry_on
from trainer.speed._nodes import switch_dropout_off
from trainer.speed.rewrites import REWRITES, rivals
from trainer.speed.tracing import LeftOutError, Program, Trace, left_out_on_failure

_DIVISIONS = (operator.truediv, torch.div, "div")


def make_program(
    trace: Trace, rewrites: Sequence[str], compiles: bool, has_dropout: bool = True
) -> Program:
    """Call it under the run's autocast."""
    graph = trace.copy_of_graph()
    if not has_dropout:
        switch_dropout_off(graph.graph)
    with left_out_on_failure("it failed"):
        for name, rewrite in REWRITES.items():
            if name in rewrites:
                rewrite(graph.graph)
        graph.recompile()
        return _compiled(graph, trace) if compiles else graph.forward


def applies(rewrite: str, trace: Trace, earlier: Sequence[str]) -> bool:
    """Whether it finds anything to act on, once those that it doesn't replace have acted."""
    try:
        with left_out_on_failure("it can't read the graph"):
            graph = trace.copy_of_graph().graph
            for name in (each for each in earlier if each not in rivals(rewrite)):
                REWRITES[name](graph)
            return REWRITES[rewrite](graph)
    except LeftOutError:
        return False


def has_compiler() -> bool:
    return bool(shutil.which(os.environ.get("CXX", "g++" if shutil.which("g++") else "clang++")))


def mute_empty_means(graph: Graph) -> None:
    """A sum divided by a count of 0 sends NaN back. The core can't mute it within a kernel."""
    for node in graph.nodes:
        values = [getattr(each, "meta", {}).get("example_value") for each in node.args]
        are_scalars = len(values) == 2 and all(torch.is_tensor(v) and not v.ndim for v in values)
        if node.target in _DIVISIONS and are_scalars and not node.kwargs:
            node.op, node.target = "call_function", _divided


def _divided(total: Tensor, count: Tensor) -> Tensor:
    return torch.where(count == 0, total.detach(), total) / count


def _compiled(graph: GraphModule, trace: Trace) -> Program:
    if all(each.is_cpu for each in trace.inputs) and not has_compiler():
        raise LeftOutError("this machine has no C++ compiler")
    mute_empty_means(graph.graph)
    graph.recompile()
    from torch import _inductor

    # Its own random numbers are faster, but only dropout can be switched off for the comparison.
    draws = any("rand" in str(node.target) for node in trace.nodes())
    options = {"fallback_random": draws, "deterministic": True}
    backward = torch._functorch.config.patch(
        # It would otherwise be compiled later, outside these options and this guard,
        force_non_lazy_backward_lowering=True,
        # and as if it ran under autocast, even for a part of the model that switches that off.
        backward_pass_autocast="off",
    )
    with backward, children_that_carry_on():  # A killed compiler would change the plan for good.
        return _inductor.compile(graph, list(trace.inputs), options)

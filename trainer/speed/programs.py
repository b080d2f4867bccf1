"""Makes what is run in a traced graph's place: the graph, rewritten and perhaps compiled."""

import os
import shutil
from collections.abc import Sequence

import torch
from torch.fx import GraphModule

from trainer.speed.rewrites import REWRITES, switch_dropout_off
from trainer.speed.tracing import LeftOutError, Program, Trace, left_out_on_failure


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


def applies(rewrite: str, trace: Trace) -> bool:
    return REWRITES[rewrite](trace.copy_of_graph().graph)


def _compiled(graph: GraphModule, trace: Trace) -> Program:
    compiler = os.environ.get("CXX", "g++" if shutil.which("g++") else "clang++")
    if all(each.is_cpu for each in trace.inputs) and not shutil.which(compiler):
        raise LeftOutError("this machine has no C++ compiler")
    from torch import _inductor

    # Its own random numbers are faster, but only dropout can be switched off for the comparison.
    draws = any("rand" in str(node.target) for node in graph.graph.nodes)
    options = {"fallback_random": draws, "deterministic": True}
    # The backward pass would otherwise be compiled later, outside these options and this guard.
    with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
        return _inductor.compile(graph, list(trace.inputs), options)

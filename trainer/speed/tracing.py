"""Records a forward pass as a graph of torch calls, with proof that it does nothing else.

torch's Dynamo reads the Python without running it. It refuses what has side effects or branches on
a tensor's value, and gives guards: checks that all else that the code read is still as it was.
"""

import copy
import hashlib
import logging
import re
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

Program = Callable[..., Any]

#: What a trace gives for a call that its guards don't admit.
MISS = object()
_STRICTLY = {
    # Dynamo would otherwise replay side effects, and draw numpy's numbers from torch's generator,
    "side_effect_replay_policy": "error",
    "use_numpy_random_stream": True,
    # and skip the guards of a module that holds the same objects, even if one was unfrozen.
    "use_recursive_dict_tags_for_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
}
#: Calls that a graph mustn't hold. Ranks make different numbers of trial passes, so talking would
#: hang them. A graph's checkpoint draws other dropout masks for the backward pass.
_UNSOUND = {
    r"c10d|torch\.distributed": "the ranks talk during the forward pass",
    r"activation_checkpoint": "blocks are run again during the backward pass",
}


class LeftOutError(Exception):
    """Why a technique can't be used."""


class _AdmittedError(Exception):
    pass


class Trace:
    graph: GraphModule
    #: The tensors that the graph took in the latest dry call: the batch's, weights and buffers.
    inputs: Sequence[Tensor]

    def __init__(self, forward: Callable[[Any], Any], batch: Any) -> None:
        """Runs nothing. Make it where `forward` is called: the guards cover autocast."""

        def guarded(batch: Any) -> Any:
            return forward(batch) if torch.compiler.is_compiling() else MISS

        # Dynamo keeps its traces on the code object, which other runs mustn't share.
        own = types.FunctionType(guarded.__code__.replace(), globals(), closure=guarded.__closure__)
        #: What is run in the graph's place. None makes a call dry.
        self.program: Program | None = None
        self._read: list[str] = []
        options: Any = {"guard_filter_fn": self._note_guards}
        compiled = torch.compile(
            own, backend=self._backend, fullgraph=True, dynamic=False, options=options
        )
        with left_out_on_failure("the forward pass can't be traced"), suppress(_AdmittedError):
            with torch._dynamo.config.patch(_STRICTLY):
                compiled(batch)
            raise LeftOutError("the forward pass gave no graph")
        if any("._at.step=" in each for each in self._read):
            raise LeftOutError("the forward pass reads self.step")
        for pattern, reason in _UNSOUND.items():
            if any(re.search(pattern, _name_of(node)) for node in self.nodes()):
                raise LeftOutError(reason)
        self._guarded = torch._dynamo.run(own)  # Never traces again.
        shapes = [(t.dtype, t.shape, t.stride(), t.requires_grad) for t in self.inputs]
        facts = repr((self.graph.code, shapes, sorted(self._read)))
        #: The same in another process if, and only if, these guards would still hold there.
        self.digest = hashlib.sha256(facts.encode()).hexdigest()

    def __call__(self, batch: Any) -> Any:
        return self._guarded(batch)

    def admits(self, batch: Any) -> bool:
        program, self.program = self.program, None
        try:
            self._guarded(batch)
        except _AdmittedError:
            return True
        finally:
            self.program = program
        return False

    def nodes(self) -> list[Node]:
        """With those of inner graphs, such as an autograd function's."""
        graphs = (each for each in self.graph.modules() if isinstance(each, GraphModule))
        return [node for each in graphs for node in each.graph.nodes]

    def copy_of_graph(self) -> GraphModule:
        return GraphModule(self.graph, copy.deepcopy(self.graph.graph))

    def _backend(self, graph: GraphModule, _: Any, **__: Any) -> Program:
        self.graph = graph

        def run(*inputs: Tensor) -> Any:
            if self.program is None:
                self.inputs = inputs
                raise _AdmittedError
            return self.program(*inputs)

        return run

    def _note_guards(self, guards: Sequence[Any]) -> list[bool]:
        self._read = [
            f"{guard.name}={guard.value!r}"
            for guard in guards
            if guard.has_value
            and isinstance(guard.value, int | float | str | None)
            and "torch_dot_" not in guard.name
            and {"CONSTANT_MATCH", "EQUALS_MATCH", "BOOL_MATCH", "NONE_MATCH"} & {guard.guard_type}
        ]
        return [True] * len(guards)


def cause_of(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
    if "side effects happened" in cause:
        cause = f"it changes Python objects, {str(error).partition('check: ')[2][:120]}"
    return cause.splitlines()[0]


def _name_of(node: Node) -> str:
    return "" if isinstance(node.target, str) else f"{node.target.__module__} {node.target}"


@contextmanager
def left_out_on_failure(what: str) -> Iterator[None]:
    """A technique that fails in any way is only left out, so torch's own reports are held back."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except LeftOutError:
        raise
    except Exception as error:
        raise LeftOutError(f"{what}: {cause_of(error)}") from error
    finally:
        logging.disable(disabled)

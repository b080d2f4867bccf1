"""A CUDA graph for the CPU: records a step's aten calls, and repeats them on the same tensors."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    @classmethod
    def ignore_compile_internals(cls):
        return True

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if torch.Tag.data_dependent_output in function.tags:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = function(*arguments, **keywords or {})
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            self.calls.append((function, arguments, keywords or {}, result))
        return result


def capture(step, replays):
    """Appends to `replays` at each replay."""
    with _Recorder() as recorder:
        outcome = step()

    @torch.no_grad()
    def replay():
        replays.append(1)
        for function, arguments, keywords, old in recorder.calls:
            new = function(*arguments, **keywords)
            for kept, fresh in zip(tree_leaves(old), tree_leaves(new), strict=True):
                if torch.is_tensor(kept) and kept.data_ptr() != fresh.data_ptr():
                    kept.data.copy_(fresh)

    return replay, outcome

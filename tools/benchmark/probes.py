"""Stages that measure a run from the inside. Its result is what they found."""

import time

import torch
import workloads

from trainer.distributed.shards import local_part

_cnn = workloads.WORKLOADS["cnn"]


def images(self, split):
    return _cnn.dataset() if split == "train" else None


def sequences(self, split):
    return workloads.sequences(64) if split == "train" else None


class StepTime:
    def gen_param_update_builder_fun(self, model, optimizer):
        self.times = []

        def update(step):
            optimizer.step()
            self.times.append(time.perf_counter())

        return update

    def assembleAllOutputs(self):
        steady = self.times[_cnn.warm_up_steps :]
        return {"milliseconds": 1000 * (steady[-1] - steady[0]) / (len(steady) - 1)}


class Reductions:
    """Counts, in torch's profiler, the collectives large enough to be gradients."""

    def run_training_net(self, batches):
        with torch.profiler.profile(record_shapes=True) as profile:
            self.replaced("run_training_net")(batches)
        calls = [event for event in profile.events() if event.name == "gloo:all_reduce"]
        count = sum(torch.Size(call.input_shapes[0]).numel() > 1000 for call in calls)
        self.state.update(reductions=count, micro_batches=len(batches))

    def assembleAllOutputs(self):
        return self.state


class StateSize:
    def assembleAllOutputs(self):
        parameters = list(self.model.parameters())
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        tensors = [*parameters, *(parameter.grad for parameter in parameters), *moments]
        storages = [local_part(each).untyped_storage() for each in tensors]  # Some are shared.
        return {"bytes": sum({each.data_ptr(): each.nbytes() for each in storages}.values())}


class Stall:
    """Times each checkpoint as the loop feels it, and torch.save of the same state beside it."""

    def checkpoint(self):
        state = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        began = time.perf_counter()
        torch.save(state, self.folder / "plain.pt")
        plain = time.perf_counter() - began
        (self.folder / "plain.pt").unlink()
        began = time.perf_counter()
        self.replaced("checkpoint")()
        self.state.setdefault("seconds", []).append((time.perf_counter() - began, plain))
        self._saving.writer.wait()  # Real checkpoints are minutes apart, and never meet.

    def assembleAllOutputs(self):
        size = sum(parameter.numel() for parameter in self.model.parameters())
        return {**self.state, "parameters": size}

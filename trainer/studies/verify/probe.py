"""Records a small run on a tape, from the batches to the scores."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils.data import default_collate

from trainer.distributed.shards import is_sharded, local_part, local_rows
from trainer.engine.dealing import Share
from trainer.engine.tally import read_outputs
from trainer.store.run_folder import Claim, RunFolder
from trainer.studies.verify import calm
from trainer.studies.verify.small_run import SmallRun
from trainer.studies.verify.tape import Part, leaves

#: Stands for the signal that stops a run. None is sent, and a real one is told from it.
OWN_STOP = signal.SIGHUP


class Probe(SmallRun):
    def _note(self, kind: str, value: Any) -> Any:
        return self._setting.tape.add(self.step, kind, value)

    def _make_feeds(self, splits: dict[str, Any]) -> None:
        super()._make_feeds(splits)
        for split, feed in self._feeds.items():
            self._watch_builder(feed.builder, "training" if split == "train" else "evaluation")
            if self.world_size > 1 and getattr(feed.dataset, "shards_itself", False):
                phase = "training" if split == "train" else "evaluation"
                self._setting.tape.allowances[phase] = "the stream shards itself"

    def _watch_builder(self, builder: Any, phase: str) -> None:
        def watched(method: Callable[..., Any]) -> Callable[..., Any]:
            def build(*arguments: Any) -> Any:
                batch = method(*arguments)
                if calm.has_drawn():
                    self._setting.tape.allowances[phase] = "batches are built with random numbers"
                return batch

            return build

        if builder.collate is not default_collate:
            builder.assemble = watched(builder.assemble)
        if builder.transform is not None:
            builder.finish = watched(builder.finish)

    def _make_engine(self) -> None:
        if self._setting.is_calm:
            calm.switch_dropout_off(self.model)
        super()._make_engine()
        compute = self._gradients.compute
        vars(self._gradients)["compute"] = lambda *arguments: self._pass(compute, arguments)

    def _make_tuner(self) -> None:
        super()._make_tuner()
        self._forward = self._events.around_forward(self._watched_forward)

    def _resume(self, folder: RunFolder, claim: Claim) -> None:
        super()._resume(folder, claim)
        tape = self._setting.tape
        tape.turns.clear()
        if self.step == 0:
            self._note("first weights", dict(self.model.named_parameters()))
        else:
            tape.held["start", self.step] = self._held(self._splits)

    def _take_step(self, share: Share) -> None:
        tape = self._setting.tape
        for batch in share.batches:
            self._note("batch", batch)
        super()._take_step(share)
        trainable = self._note_trainable()
        tape.add(self.step - 1, "rate", {"lr": self._journal.extras.get("lr"), **self._rates.last})
        tape.add(self.step - 1, "weights", trainable)
        tape.steps, tape.losses = self.step, tape.losses | self._journal.tallies.keys()
        tallies = self._journal.tallies.items()
        tape.add(self.step - 1, "log", {name: each.means(self._ranks) for name, each in tallies})
        if self.step == self._setting.stop_at:
            self._signal.number = self._signal.number or OWN_STOP

    def _stopped(self) -> Any:
        self._setting.tape.held["stop", self.step] = self._held(self._splits)
        return super()._stopped()

    def _note_trainable(self) -> dict[str, Tensor]:
        tape = self._setting.tape
        trainable = {k: v for k, v in self.model.named_parameters() if v.requires_grad}
        tape.trainable |= trainable.keys()
        tape.with_gradient |= {k for k, v in trainable.items() if v.grad is not None}
        return dict(trainable)

    def _watched_forward(self, batch: Any) -> Any:
        tape = self._setting.tape
        if self._events.is_heard("on_batch"):
            tape.mixes |= self._gradients.offset == 0 and calm.has_drawn()
            self._note("changed batch", batch)
        counts = _counts(batch)
        outputs = read_outputs(self._tuner.forward(batch))
        self._note("forward's output", {k: outputs.get(k) for k in ("loss", "weight")})
        if self._passes == 1 and not self._gradients.is_filler:
            parts, sizes = tape.parts.setdefault(self.step, []), self._share.sizes
            if len(parts) < len(sizes):  # Not when the pass is repeated.
                parts.append(Part(outputs["loss"].item(), sizes[len(parts)], counts))
        return outputs

    def _pass(self, compute: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        setting, tape = self._setting, self._setting.tape
        for norm in calm.batch_norms(self.model) if setting.is_calm else ():
            norm.eval()
        buffers = [(id(each), each._version) for each in self.model.buffers()]
        with self._calmed(), self._watching_the_model():
            tally, loss = compute(*arguments)
        if calm.has_drawn():
            tape.allowances["training"] = "the training pass draws random numbers"
        elif buffers != [(id(each), each._version) for each in self.model.buffers()]:
            tape.allowances["training"] = "the model keeps statistics of its batches"
        gradients = {k: v.grad for k, v in self._note_trainable().items() if v.grad is not None}
        self._note("loss", loss)
        place = self._note("gradients", gradients)
        name = f"{place.step}-{place.turn}.pt"
        if setting.leads:
            torch.save((gradients, loss, self._gradients.norm), setting.leads / name)
        if setting.follows and (setting.follows / name).exists():
            # Adam and Muon would blow rounding up, so the update gets the other run's gradients.
            saved = torch.load(setting.follows / name, weights_only=False)  # Ours, and quicker so.
            theirs, loss, self._gradients.norm = saved
            for key, parameter in self.model.named_parameters():
                if key in theirs and key in gradients:
                    _put_gradient(parameter, theirs[key])
        return tally, loss

    def _calmed(self) -> Any:
        is_possible = self._setting.is_calm and not self._plan.is_traced
        return calm.Calming() if is_possible else ExitStack()

    @contextmanager
    def _watching_the_model(self) -> Iterator[None]:
        """Its outermost calls, since a forward pass may call its parts and not the whole."""
        names, calls = {id(v): k for k, v in self.model.named_modules()}, list[nn.Module]()

        def before(module: nn.Module, inputs: Any) -> None:
            if id(module) in names:
                self._setting.tape.called.add(names[id(module)])
                if not calls:
                    self._note("model's input", inputs)
                calls.append(module)

        def after(module: nn.Module, inputs: Any, outputs: Any) -> None:
            if calls and module is calls[-1]:
                calls.pop()
                if not calls:
                    self._note("model's output", outputs)

        with ExitStack() as hooks:
            if not self._plan.is_traced:
                hooks.enter_context(register_module_forward_pre_hook(before))
                hooks.enter_context(register_module_forward_hook(after))
            yield

    def _evaluate(self, split: str) -> None:
        with self._calmed():
            super()._evaluate(split)
        self._note("evaluation", {k: v for k, v in self.metrics.items() if k.startswith(split)})

    def _built_forward(self, is_train: bool) -> Callable[[Any], Any]:
        forward = super()._built_forward(is_train)
        if is_train:
            return forward

        def watched(batch: Any) -> Any:
            outputs = forward(batch)
            if calm.has_drawn():
                self._setting.tape.allowances["evaluation"] = "evaluation draws random numbers"
            return outputs

        return watched

    def fun_conclude_operator(self) -> None:
        self._note("final weights", self.model.state_dict())
        super().fun_conclude_operator()


def _counts(batch: Any) -> dict[str, float]:
    counts: dict[str, float] = {}
    for name, values in leaves(batch):
        if values.ndim and (not values.is_floating_point() or values.eq(values.bool()).all()):
            counts |= {
                f"{name} != {pad}": float((values.float() != pad).sum()) for pad in (-100, 0, -1)
            }
    return counts


def _put_gradient(parameter: Any, gradient: Tensor) -> None:
    if gradient.is_sparse or parameter.grad.is_sparse:
        parameter.grad = gradient
    elif gradient.shape == parameter.shape:
        rows = gradient[local_rows(parameter)] if is_sharded(parameter) else gradient
        local_part(parameter.grad).copy_(rows)

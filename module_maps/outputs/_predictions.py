"""What the report shows of a classifier, segmentation or regression, from its outputs."""

import base64
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from module_maps._labels import scored_target
from module_maps._named_model import load_tokenizer_of
from module_maps.outputs._masks import Masks, predicted_masks
from module_maps.outputs._pictures import is_picture, thumbnail
from trainer import BaseTrainer

_WORST = 12
#: Up to so many values a sample get a chart each, and up to so many share one.
_MOST_CHARTS, _MOST_VALUES = 4, 1024
_MOST_POINTS = 2000
_MOST_CHARACTERS = 300


class Predictions:
    least = 256
    splits: tuple[str, ...] = ("test", "val")

    def __init__(self, trainer: BaseTrainer, spec: dict[str, Any]) -> None:
        self._trainer, self._spec = trainer, spec
        # Each sample of a regression is a point on the page.
        self.most = 10_000 if "num_classes" in spec else _MOST_POINTS
        self._confusion: Counter[tuple[int, int]] = Counter()
        #: The true class's log-probability, index, true, predicted, confidence and input of each.
        self._mistakes: list[tuple[float, int, int, int, float, Any]] = []
        #: A regression's indices, and its (samples, outputs, true and predicted) by batch.
        self._indices: list[int] = []
        self._values: list[Tensor] = []
        self._masks, self._problem = Masks(spec), ""

    def look(self, indices: list[int], batch: Any, forward: Callable[[], dict[str, Any]]) -> bool:
        outputs, count = forward(), len(indices)
        scores, target = outputs.get("prediction"), outputs.get("target")
        if not (isinstance(scores, Tensor) and isinstance(target, Tensor)):
            return False
        if not scores.shape[:1] == target.shape[:1] == (count,):
            return False
        target, kind = scored_target(outputs), outputs.get("prediction_kind")
        if (masks := predicted_masks(scores, target, kind)) is not None:
            labels = target.cpu().double().round().long().reshape(masks.shape)
            for row, (index, mask) in enumerate(zip(indices, masks.cpu(), strict=True)):
                self._masks.add(
                    index, _input(batch, row), labels[row], mask, max(2, scores.shape[1])
                )
            return True
        shapes = f"{tuple(scores.shape[1:])} against targets of {tuple(target.shape[1:])}"
        problem = f"the report has no way to show predictions of shape {shapes}."
        is_flat = scores.ndim <= 2
        if not is_flat and scores[0].numel() > _MOST_VALUES:  # Logits of tokens would fill memory.
            self._problem = problem
            return True
        scores, target = scores.cpu().double().reshape(count, -1), target.cpu().reshape(count, -1)
        if kind == "class_scores" and target.shape == scores.shape:
            target = target.argmax(1, keepdim=True)
        is_binary = scores.shape[1] == 1 and (kind or self._spec.get("num_classes") == 2)
        is_multiclass = scores.shape[1] > 1 and not target.is_floating_point()
        if is_flat and target.shape[1] == 1 and (is_binary or is_multiclass):
            labels = target[:, 0].double().round().long()
            self._classify(indices, batch, _log_probabilities(scores, kind), labels)
        elif target.shape == scores.shape and not kind and scores.shape[1] <= _MOST_VALUES:
            self._indices += indices
            self._values.append(torch.stack([target.double(), scores], 2))
        else:
            self._problem = problem
        return True

    def findings(self) -> dict[str, Any]:
        if self._problem:
            return {"problem": self._problem}
        if self._masks.confusion:
            return self._of_classes(self._masks.confusion) | {"masks": self._masks.worst()}
        return self._of_regression() if self._values else self._of_classes(self._confusion)

    def _classify(self, indices: list[int], batch: Any, logs: Tensor, labels: Tensor) -> None:
        best, chosen = logs.max(1)
        for row, (true, predicted) in enumerate(zip(labels.tolist(), chosen.tolist(), strict=True)):
            if not 0 <= true < logs.shape[1]:  # It has no label.
                continue
            self._confusion[true, predicted] += 1
            if true == predicted:
                continue
            key = float(logs[row, true]), indices[row]
            if len(self._mistakes) < _WORST or key < self._mistakes[-1][:2]:
                mistake = *key, true, predicted, float(best[row].exp()), _input(batch, row)
                self._mistakes = sorted([*self._mistakes, mistake], key=lambda m: m[:2])[:_WORST]

    def _of_classes(self, counts: Counter[tuple[int, int]]) -> dict[str, Any]:
        known = self._spec.get("classes") or []
        labels = sorted({label for pair in counts for label in pair})
        names = {label: str(known[label] if label < len(known) else label) for label in labels}
        has_texts = self._mistakes and "tokenizer" in self._spec
        tokenizer = load_tokenizer_of(self._trainer) if has_texts else None
        mistakes = [
            {"index": index, "true": names[true], "predicted": names[predicted], "confidence": sure}
            | self._shown(inputs, tokenizer)
            for _, index, true, predicted, sure, inputs in self._mistakes
        ]
        confusion = [[*pair, count] for pair, count in sorted(counts.items())]
        return {"classes": names, "confusion": confusion, "mistakes": mistakes} if labels else {}

    def _shown(self, inputs: Tensor | None, tokenizer: Any) -> dict[str, str]:
        if inputs is not None and is_picture(inputs):
            return {"picture": base64.b64encode(thumbnail(inputs, self._spec)).decode()}
        if inputs is not None and tokenizer is not None:
            text = tokenizer.decode(inputs.tolist(), skip_special_tokens=True)
            return {"text": text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)}
        return {}

    def _of_regression(self) -> dict[str, Any]:
        values, target = torch.cat(self._values), self._spec.get("target")
        name = target.get("name") if isinstance(target, dict) else None
        is_finite, width = values.isfinite().all(2), values.shape[1]
        if width > _MOST_CHARTS:
            pooled = values[is_finite]
            chosen = torch.randperm(len(pooled), generator=torch.Generator().manual_seed(0))
            points = {f"values, of {width} a sample": pooled[chosen[:_MOST_POINTS]]}
        else:
            titles = [f"output {n}" for n in range(width)] if width > 1 else [name or "value"]
            points = {title: values[is_finite[:, n], n] for n, title in enumerate(titles)}
        errors = (values[..., 0] - values[..., 1]).abs().where(is_finite, -1).flatten()
        worst = errors.topk(min(_WORST, int(is_finite.sum()))).indices.tolist()
        return {
            "predicted_against_true": {f"predicted {k}": v.tolist() for k, v in points.items()},
            "largest_errors": [
                [self._indices[place // width], *values.flatten(0, 1)[place].tolist()]
                for place in worst
            ],
        }


def _log_probabilities(scores: Tensor, kind: str | None) -> Tensor:
    if scores.shape[1] == 1:  # That of the second class.
        logits = scores.logit() if kind == "probabilities" else scores
        return torch.nn.functional.logsigmoid(torch.cat([-logits, logits], 1))
    are_shares = kind is None and scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-3
    return scores.log() if are_shares or kind == "probabilities" else scores.log_softmax(1)


def _input(batch: Any, row: int) -> Tensor | None:
    inputs = batch[0] if isinstance(batch, list | tuple) else batch
    if isinstance(inputs, Mapping):
        keys = "input_ids", "pixel_values", "image"
        inputs = next((inputs[key] for key in keys if key in inputs), None)
    has_row = isinstance(inputs, Tensor) and inputs.ndim > 1 and row < len(inputs)
    return inputs[row].cpu().clone() if has_row else None

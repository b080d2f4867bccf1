"""A GPT-2-style language model, whose output layer is tied to its embedding.

It maps ids of shape (batch, time) to logits of shape (batch, time, vocabulary). `rotary`
turns queries and keys by their position (Su et al. 2021), in place of a table of positions. Each of
`ngrams` adds a table of `ngram_rows` rows, looked up by a hash of that many latest ids, so that
spelling needn't be learnt through attention.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from module_maps._data_spec import spec_of
from module_maps.models._creatable import Creatable
from module_maps.models._sizes import from_data
from trainer import BaseTrainer, DataError, OptsError


def _linear(inputs: int, outputs: int, bias: bool, deviation: float = 0.02) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.normal_(layer.weight, std=deviation)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Rotation(nn.Module):
    def __init__(self, context: int, size: int) -> None:
        super().__init__()
        rates = 10_000 ** -torch.linspace(0, 1, size // 2 + 1)[:-1]
        angles = torch.arange(context)[:, None] * rates
        self.cosines = nn.Buffer(torch.cat([angles.cos(), angles.cos()], 1), persistent=False)
        self.sines = nn.Buffer(torch.cat([-angles.sin(), angles.sin()], 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        *_, length, size = x.shape
        turned = torch.addcmul(
            x * self.cosines[:length], x.roll(size // 2, -1), self.sines[:length]
        )
        return turned.to(x.dtype)


class NGrams(nn.Module):
    def __init__(self, orders: Sequence[int], rows: int, width: int) -> None:
        super().__init__()
        self.orders, self.rows = tuple(orders), rows
        self.table = nn.Embedding(len(orders) * rows, width)
        nn.init.zeros_(self.table.weight)

    def forward(self, ids: Tensor) -> Tensor:
        keys, earlier = [ids + 1], ids + 1
        for _ in range(max(self.orders) - 1):
            earlier = functional.pad(earlier, (1, 0))[:, :-1]
            keys.append((keys[-1] * 1_000_003 + earlier) % (2**31 - 1))
        rows = [keys[order - 1] % self.rows + n * self.rows for n, order in enumerate(self.orders)]
        return self.table(torch.stack(rows)).sum(0)


class TransformerBlock(nn.Module):
    branch_ends = ("attention_out", "mlp_out")

    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float,
        bias: bool,
        layers: int,
        rotation: Rotation | None = None,
    ) -> None:
        super().__init__()
        self.rotation = rotation
        # Each block adds to the residual stream twice, and the sum should keep its scale.
        deviation = 0.02 / math.sqrt(2 * layers)
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.attention_norm = nn.LayerNorm(width, bias=bias)
        self.attention_in = _linear(width, 3 * width, bias)
        self.attention_out = _linear(width, width, bias, deviation)
        self.mlp_norm = nn.LayerNorm(width, bias=bias)
        self.mlp_in = _linear(width, 4 * width, bias)
        self.mlp_out = _linear(4 * width, width, bias, deviation)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.attention_in(self.attention_norm(x)).unflatten(2, (3, self.heads, -1))
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
        if self.rotation is not None:
            query, key = self.rotation(query), self.rotation(key)
        attended = functional.scaled_dot_product_attention(
            query, key, value, dropout_p=self.dropout.p * self.training, is_causal=True
        )
        x = x + self.dropout(self.attention_out(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(x)))))


class GPT(Creatable):
    def __init__(
        self,
        vocab_size: int,
        context: int,
        layers: int = 4,
        heads: int = 4,
        width: int = 128,
        dropout: float = 0.0,
        bias: bool = False,
        rotary: bool = False,
        ngrams: Sequence[int] = (),
        ngram_rows: int = 4096,
    ) -> None:
        super().__init__()
        if width % heads:
            raise OptsError(f"gpt: the width, {width}, must be a multiple of the heads, {heads}")
        if rotary and width // heads % 2:
            raise OptsError(f"gpt: rotary needs heads of an even size, not {width // heads}")
        self.context, self.tokens = context, nn.Embedding(vocab_size, width)
        self.positions = None if rotary else nn.Embedding(context, width)
        for table in filter(None, (self.tokens, self.positions)):
            nn.init.normal_(table.weight, std=0.02)
        self.ngrams = NGrams(ngrams, ngram_rows, width) if ngrams else None
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.Sequential()
        for _ in range(layers):
            rotation = Rotation(context, width // heads) if rotary else None
            self.blocks.append(TransformerBlock(width, heads, dropout, bias, layers, rotation))
        self.norm = nn.LayerNorm(width, bias=bias)
        self.head = nn.Linear(width, vocab_size, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids: Tensor) -> Tensor:
        context = self.context
        if ids.is_floating_point() or ids.ndim != 2 or ids.shape[1] > context:
            raise DataError(
                f"gpt takes whole-number ids of shape (batch, at most its context of {context}); "
                f"got {ids.dtype} of shape {tuple(ids.shape)}"
            )
        x = self.tokens(ids.long())
        if self.positions is not None:
            x = x + self.positions.weight[: ids.shape[1]]
        if self.ngrams is not None:
            x = x + self.ngrams(ids.long())
        return self.head(self.norm(self.blocks(self.dropout(x))))


def init_model(
    self: BaseTrainer,
    *,
    layers: PositiveInt = 4,
    heads: PositiveInt = 4,
    width: PositiveInt = 128,
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
    bias: bool = False,
    vocab_size: PositiveInt | None = None,
    context: PositiveInt | None = None,
    rotary: bool = False,
    ngrams: tuple[PositiveInt, ...] = (),
    ngram_rows: PositiveInt = 4096,
) -> nn.Module:
    vocab_size = vocab_size or from_data(self, "vocab_size", "vocab_size")
    context = context or from_data(self, "context", "context")
    spec = spec_of(self)
    if vocab_size < (needed := spec.get("vocab_size") or spec.get("num_classes") or 0):
        raise DataError(f"gpt: model.vocab_size is {vocab_size}, but the data has {needed} ids")
    return GPT(vocab_size, context, layers, heads, width, dropout, bias, rotary, ngrams, ngram_rows)

"""One transformer block, which the sizes in `Shape` turn into each of the attention models."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

Cache = tuple[Tensor, Tensor]
"""A layer's keys and values, each (batch, head, position, depth)."""


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    positions: int
    layers: int
    width: int
    hidden: int
    heads: int
    group: int = 1
    """How many heads share their keys and values."""
    post_norm: bool = False
    llama: bool = False
    """RMS norms, a gated MLP, rotary positions and no biases."""
    key_bias: bool = True
    experts: int = 0

    def at(self, size: str) -> "Shape":
        if size == "full":
            return self
        heads = 2 * self.group
        return replace(self, vocabulary=4096, layers=2, width=192, hidden=768, heads=heads)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-5)
        return (x * scale).to(x.dtype) * self.weight


def norm(shape: Shape) -> nn.Module:
    return RMSNorm(shape.width) if shape.llama else nn.LayerNorm(shape.width)


def embedding(rows: int, width: int) -> nn.Embedding:
    """Scaled so that it can be the output layer too."""
    return nn.Embedding(rows, width, _weight=0.02 * torch.randn(rows, width))


def rotate(x: Tensor, start: int) -> Tensor:
    half = x.shape[-1] // 2
    speeds = 10000.0 ** (-torch.arange(half, device=x.device) / half)
    angles = torch.arange(start, start + x.shape[-2], device=x.device)[:, None] * speeds
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


class Attention(nn.Module):
    def __init__(self, shape: Shape, causal: bool) -> None:
        super().__init__()
        self.shape, self.causal = shape, causal
        width, bias = shape.width, not shape.llama
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(width, width // shape.group, bias and shape.key_bias)
        self.value = nn.Linear(width, width // shape.group, bias)
        self.out = nn.Linear(width, width, bias)

    def forward(
        self, x: Tensor, memory: Tensor | None = None, cache: Cache | None = None, start: int = 0
    ) -> Tensor:
        """With a cache, `x` is a whole prompt, or else the one token at position `start`."""
        source, shape = x if memory is None else memory, self.shape
        q, k, v = (
            y.unflatten(-1, (-1, shape.width // shape.heads)).transpose(1, 2)
            for y in (self.query(x), self.key(source), self.value(source))
        )
        if shape.llama:
            q, k = rotate(q, start), rotate(k, start)
        if cache is not None:
            end = start + x.shape[1]
            cache[0][:, :, start:end], cache[1][:, :, start:end] = k, v
            k, v = cache[0][:, :, :end], cache[1][:, :, :end]
        if shape.group > 1:
            k, v = k.repeat_interleave(shape.group, 1), v.repeat_interleave(shape.group, 1)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal and not start)
        output: Tensor = self.out(y.transpose(1, 2).flatten(2))
        return output


class Mlp(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.gated = shape.llama
        self.up = nn.Linear(shape.width, shape.hidden * (1 + self.gated), not shape.llama)
        self.down = nn.Linear(shape.hidden, shape.width, not shape.llama)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down(
            swiglu(self.up(x)) if self.gated else functional.gelu(self.up(x))
        )
        return output


def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate) * value


class Experts(nn.Module):
    """Each token picks two. An expert has room for 1.25 times its share, and drops the rest."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.router = nn.Linear(shape.width, shape.experts, bias=False)
        self.up = nn.Parameter(0.02 * torch.randn(shape.experts, shape.width, 2 * shape.hidden))
        self.down = nn.Parameter(0.02 * torch.randn(shape.experts, shape.hidden, shape.width))

    def forward(self, x: Tensor) -> Tensor:
        tokens, experts = x.flatten(0, 1), self.router.out_features
        scores, chosen = self.router(tokens).topk(2)
        chosen = chosen.flatten()
        room = 5 * chosen.shape[0] // (4 * experts)
        queue = functional.one_hot(chosen, experts).cumsum(0).gather(1, chosen[:, None])[:, 0] - 1
        slots = torch.where(queue < room, chosen * room + queue, experts * room)  # or a spare one
        sent = tokens.new_zeros(experts * room + 1, x.shape[-1])
        sent = sent.index_add(0, slots, tokens.repeat_interleave(2, 0))
        done = swiglu(sent[:-1].unflatten(0, (experts, -1)) @ self.up) @ self.down
        back = functional.pad(done.flatten(0, 1), (0, 0, 0, 1)).index_select(0, slots)
        output: Tensor = (back.unflatten(0, (-1, 2)) * scores.softmax(-1)[..., None]).sum(1)
        return output.view_as(x)


class Block(nn.Module):
    def __init__(self, shape: Shape, *, causal: bool, cross: bool) -> None:
        super().__init__()
        self.post_norm = shape.post_norm
        self.parts = nn.ModuleList([Attention(shape, causal)])
        if cross:
            self.parts.append(Attention(shape, causal=False))
        self.parts.append(Experts(shape) if shape.experts else Mlp(shape))
        self.norms = nn.ModuleList(norm(shape) for _ in self.parts)

    def forward(self, x: Tensor, memory: Tensor | None, cache: Cache | None, start: int) -> Tensor:
        extras = [(None, cache, start), *([] if memory is None else [(memory,)]), ()]
        for index, extra in enumerate(extras):
            part, normed = self.parts[index], self.norms[index]
            x = normed(x + part(x, *extra)) if self.post_norm else x + part(normed(x), *extra)
        return x


class Stack(nn.Module):
    """Its own norm comes first if the blocks norm after their parts, and otherwise last."""

    def __init__(self, shape: Shape, *, causal: bool = False, cross: bool = False) -> None:
        super().__init__()
        self.post_norm, self.norm = shape.post_norm, norm(shape)
        self.positions = None if shape.llama else embedding(shape.positions, shape.width)
        self.blocks = nn.ModuleList(
            Block(shape, causal=causal, cross=cross) for _ in range(shape.layers)
        )

    def forward(
        self,
        x: Tensor,
        memory: Tensor | None = None,
        caches: list[Cache] | None = None,
        start: int = 0,
    ) -> Tensor:
        if self.positions is not None:
            x = x + self.positions.weight[start : start + x.shape[1]]
        if self.post_norm:
            x = self.norm(x)
        for index, block in enumerate(self.blocks):
            x = block(x, memory, caches[index] if caches else None, start)
        return x if self.post_norm else self.norm(x)

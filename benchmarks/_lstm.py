"""LSTMs written out as loops over time, in the subset of Python that TorchScript accepts.

Each takes the sequence and the first (h, c), shaped as `nn.LSTM` takes them.
"""

import typing

import torch
from torch import Tensor, nn

State = typing.Tuple[Tensor, Tensor]  # noqa: UP006 (torch 2.0 scripts no alias of `tuple`)


def advance(gates: Tensor, c: Tensor) -> State:
    i, f, g, o = gates.chunk(4, 1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


def unroll(
    xs: Tensor, h: Tensor, c: Tensor, weights: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """One layer, with two matrix products a step."""
    w_ih, w_hh, b_ih, b_hh = weights
    outputs = []
    for x in xs.unbind(0):
        h, c = advance(torch.mm(x, w_ih.t()) + torch.mm(h, w_hh.t()) + b_ih + b_hh, c)
        outputs.append(h)
    return torch.stack(outputs), h, c


class Weights(nn.Module):
    """The parameters of one layer, drawn as `nn.LSTM` draws them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        drawn = nn.LSTM(width, width).parameters()
        self.w_ih, self.w_hh, self.b_ih, self.b_hh = (nn.Parameter(p.data.clone()) for p in drawn)

    def flat(self) -> list[Tensor]:
        return [self.w_ih, self.w_hh, self.b_ih, self.b_hh]


class Loop(Weights):
    def forward(self, xs: Tensor, state: State) -> tuple[Tensor, State]:
        ys, h, c = unroll(xs, state[0][0], state[1][0], self.flat())
        return ys, (h.unsqueeze(0), c.unsqueeze(0))


class Premul(Weights):
    def forward(self, xs: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state[0][0], state[1][0]
        outputs = []
        for from_x in torch.matmul(xs, self.w_ih.t()).unbind(0):
            h, c = advance(from_x + torch.mm(h, self.w_hh.t()) + self.b_ih + self.b_hh, c)
            outputs.append(h)
        return torch.stack(outputs), (h.unsqueeze(0), c.unsqueeze(0))


class PremulBias(Weights):
    def forward(self, xs: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state[0][0], state[1][0]
        outputs = []
        for from_x in (torch.matmul(xs, self.w_ih.t()) + self.b_ih).unbind(0):
            h, c = advance(from_x + torch.mm(h, self.w_hh.t()) + self.b_hh, c)
            outputs.append(h)
        return torch.stack(outputs), (h.unsqueeze(0), c.unsqueeze(0))


class Simple(Weights):
    def forward(self, xs: Tensor, h: Tensor, c: Tensor) -> State:
        h, c = h[0], c[0]
        for x in xs.unbind(0):
            gates = torch.mm(x, self.w_ih.t()) + torch.mm(h, self.w_hh.t()) + self.b_ih + self.b_hh
            h, c = advance(gates, c)
        return h.unsqueeze(0), c.unsqueeze(0)


class Multilayer(nn.Module):
    def __init__(self, width: int, layers: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Weights(width) for _ in range(layers))
        self.dropout = dropout

    def forward(self, xs: Tensor, state: State) -> tuple[Tensor, State]:
        flat: list[Tensor] = []
        for layer in self.layers:
            flat += [layer.w_ih, layer.w_hh, layer.b_ih, layer.b_hh]  # type: ignore[list-item]
        hs, cs = [], []
        for n in range(len(flat) // 4):
            if n > 0:
                xs = torch.dropout(xs, self.dropout, self.training)
            xs, h, c = unroll(xs, state[0][n], state[1][n], flat[4 * n : 4 * n + 4])
            hs.append(h)
            cs.append(c)
        return xs, (torch.stack(hs), torch.stack(cs))


class WrittenOutNorm(nn.Module):
    """`nn.LayerNorm` as separate operators, for a fuser to join."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        variance = (centred * centred).mean(-1, keepdim=True)
        return centred * torch.rsqrt(variance + 1e-5) * self.weight + self.bias


class LayerNormed(nn.Module):
    def __init__(self, width: int, norm: type[nn.Module]) -> None:
        super().__init__()
        self.from_x = nn.Linear(width, 4 * width, bias=False)
        self.from_h = nn.Linear(width, 4 * width, bias=False)
        self.norm_x, self.norm_h, self.norm_c = norm(4 * width), norm(4 * width), norm(width)
        # With the default gain of 1, rounding errors grow several hundredfold over 100 steps,
        # which leaves no room to check a compiled form against eager in 16 bits.
        nn.init.constant_(self.norm_h.get_parameter("weight"), 0.1)

    def forward(self, xs: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state[0][0], state[1][0]
        outputs = []
        for x in xs.unbind(0):
            gates = self.norm_x(self.from_x(x)) + self.norm_h(self.from_h(h))
            i, f, g, o = gates.chunk(4, 1)
            c = self.norm_c(torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g))
            h = torch.sigmoid(o) * torch.tanh(c)
            outputs.append(h)
        return torch.stack(outputs), (h.unsqueeze(0), c.unsqueeze(0))


class Packed(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width)

    def forward(self, sequences: list[Tensor]) -> Tensor:
        packed, _ = self.lstm(nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(packed)[0]


class OneByOne(Weights):
    def forward(self, sequences: list[Tensor]) -> Tensor:
        outputs = []
        for xs in sequences:
            zero = torch.zeros_like(xs[:1])
            outputs.append(unroll(xs.unsqueeze(1), zero, zero, self.flat())[0].squeeze(1))
        return nn.utils.rnn.pad_sequence(outputs)

"""One model each for recommendation, graphs and reinforcement learning."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchpace import bench


def _mlp(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(m for a, b in pairwise(widths) for m in (nn.Linear(a, b), nn.ReLU())))


class Dlrm(nn.Module):
    """In its layout for Criteo's data: 13 numbers and 26 categories a sample."""

    pairs: Tensor

    def __init__(self, rows: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(rows, 16, mode="sum") for _ in range(26))
        self.bottom = _mlp(13, 512, 256, 64, 16)
        first, second = torch.tril_indices(27, 27, -1, device="cpu")
        self.register_buffer("pairs", 27 * first + second)
        self.top = _mlp(16 + len(first), 512, 256).append(nn.Linear(256, 1))

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        looked_up = [table(categories[:, index]) for index, table in enumerate(self.tables)]
        vectors = torch.stack([dense, *looked_up], 1)
        products = (vectors @ vectors.mT).flatten(1).index_select(1, self.pairs)
        output: Tensor = self.top(torch.cat([dense, products], 1))
        return output


def dlrm(size: str) -> bench.Workload:
    rows, batch = {"small": (1000, 256), "full": (100_000, 2048)}[size]
    inputs = torch.rand(batch, 13), torch.randint(rows, (batch, 26, 1))
    clicks, loss = torch.rand(batch, 1).round(), functional.binary_cross_entropy_with_logits
    return bench.Workload(Dlrm(rows), inputs, loss=loss, target=clicks, batch=batch)


class GraphSage(nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2 * a, b) for a, b in pairwise(widths))

    def forward(self, x: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        ones = torch.ones_like(targets, dtype=x.dtype)
        degrees = torch.zeros_like(x[:, 0]).index_add(0, targets, ones).clamp(min=1)[:, None]
        for index, layer in enumerate(self.layers):
            x = x.relu() if index else x
            total = torch.zeros_like(x).index_add(0, targets, x.index_select(0, sources))
            x = layer(torch.cat([x, total / degrees], 1))
        return x


def graphsage(size: str) -> bench.Workload:
    """On random graphs with as many nodes and edges as Cora and ogbn-arxiv."""
    nodes, edges, width = {"small": (2708, 10_556, 64), "full": (169_343, 1_166_243, 256)}[size]
    inputs = torch.randn(nodes, 128), *torch.randint(nodes, (2, edges))
    return bench.Workload(
        GraphSage(128, width, width, 40),
        inputs,
        loss=functional.cross_entropy,
        target=torch.randint(40, (nodes,)),
    )


class ActorCritic(nn.Module):
    """The convolutional network for Atari games, with heads for six actions and a value."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()),
        )
        self.actor, self.critic = nn.Linear(512, 6), nn.Linear(512, 1)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(frames)
        return self.actor(features).log_softmax(1), self.critic(features)


def ppo_loss(output: tuple[Tensor, Tensor], rollout: tuple[Tensor, ...]) -> Tensor:
    (policy, value), (action, chance, advantage, reward) = output, rollout
    ratio = policy.gather(1, action).exp() / chance
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    entropy = -(policy.exp() * policy).sum(1).mean()
    return functional.mse_loss(value, reward) / 2 - gain - 0.01 * entropy


def actor_critic(size: str) -> bench.Workload:
    batch = {"small": 16, "full": 256}[size]
    actions, chances = torch.randint(6, (batch, 1)), torch.full((batch, 1), 1 / 6)
    rollout = actions, chances, *torch.randn(2, batch, 1)
    frames = torch.rand(batch, 4, 84, 84)
    return bench.Workload(ActorCritic(), frames, loss=ppo_loss, target=rollout, batch=batch)


class Fields(bench.ModelBenchmark):
    models = {"dlrm": dlrm, "graphsage": graphsage, "actor_critic": actor_critic}
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]

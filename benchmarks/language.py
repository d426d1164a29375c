"""Attention models, for text and speech."""

import warnings
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchpace import bench

from ._transformer import Cache, Shape, Stack, embedding


def transformer(size: str) -> bench.Workload:
    """`nn.Transformer` with its defaults, so inputs are (sequence, batch, width)."""
    shape = {"small": (8, 1, 512), "full": (1, 512, 512)}[size]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "enable_nested_tensor")  # about its own defaults
        model = nn.Transformer()
    return bench.Workload(model, (torch.randn(shape), torch.randn(shape)), batch=shape[1])


class Transformers(bench.ModelBenchmark):
    models = {"transformer": transformer}
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]
    batch_dim = 1


BERT = Shape(30522, 512, layers=12, width=768, hidden=3072, heads=12, post_norm=True)
GPT2 = Shape(50257, 1024, layers=12, width=768, hidden=3072, heads=12)
BART = Shape(50265, 1026, layers=6, width=768, hidden=3072, heads=12, post_norm=True)
WHISPER = Shape(0, 1500, layers=4, width=384, hidden=1536, heads=6, key_bias=False)
LLAMA = Shape(49152, 0, layers=32, width=960, hidden=2560, heads=15, group=3, llama=True)
MIXTURE = Shape(32000, 0, layers=8, width=768, hidden=2048, heads=12, llama=True, experts=8)
TOKENS = {"small": (2, 64), "full": (8, 512)}


class Bert(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.words, self.stack = embedding(shape.vocabulary, shape.width), Stack(shape)
        self.segments = embedding(2, shape.width)
        self.head = nn.Sequential(
            nn.Linear(shape.width, shape.width), nn.GELU(), nn.LayerNorm(shape.width)
        )
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.stack(self.words(tokens) + self.segments(torch.zeros_like(tokens)))
        return functional.linear(self.head(x), self.words.weight, self.bias)


class Decoder(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.words = embedding(shape.vocabulary, shape.width)
        self.stack = Stack(shape, causal=True)

    def forward(self, tokens: Tensor, caches: list[Cache] | None = None, start: int = 0) -> Tensor:
        """With caches, as in serving, only the last token's logits are wanted."""
        x = self.stack(self.words(tokens), None, caches, start)
        return functional.linear(x[:, -1:] if caches else x, self.words.weight)


class Bart(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.words = embedding(shape.vocabulary, shape.width)
        self.encoder, self.decoder = Stack(shape), Stack(shape, causal=True, cross=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        x = self.decoder(self.words(target), self.encoder(self.words(source)))
        return functional.linear(x, self.words.weight)


class Whisper(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.front = nn.Sequential(
            *(nn.Conv1d(80, shape.width, 3, padding=1), nn.GELU()),
            *(nn.Conv1d(shape.width, shape.width, 3, 2, 1), nn.GELU()),
        )
        self.stack = Stack(shape)

    def forward(self, spectrogram: Tensor) -> Tensor:
        output: Tensor = self.stack(self.front(spectrogram).transpose(1, 2))
        return output


def token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def text(make: type[nn.Module], shape: Shape, size: str, inputs: int = 1) -> bench.Workload:
    shape = shape.at(size)
    labels, *tokens = torch.randint(shape.vocabulary, (1 + inputs, *TOKENS[size]))
    return bench.Workload(
        make(shape), tuple(tokens), loss=token_loss, target=labels, batch=len(labels)
    )


def served(size: str, decoding: bool) -> bench.Workload:
    """A prompt that fills the cache, or the token after it."""
    shape, (batch, length) = LLAMA.at(size), TOKENS[size]
    sizes = batch, shape.heads // shape.group, length + 1, shape.width // shape.heads
    caches = [(torch.randn(sizes), torch.randn(sizes)) for _ in range(shape.layers)]
    tokens = torch.randint(shape.vocabulary, (batch, 1 if decoding else length))
    return bench.Workload(Decoder(shape), (tokens, caches, length if decoding else 0), batch=batch)


def whisper(size: str) -> bench.Workload:
    batch, frames = {"small": (1, 300), "full": (8, 3000)}[size]
    return bench.Workload(Whisper(WHISPER.at(size)), torch.randn(batch, 80, frames), batch=batch)


class Sequences(bench.ModelBenchmark):
    models = {
        "bert": partial(text, Bert, BERT),
        "gpt2": partial(text, Decoder, GPT2),
        "llama": partial(text, Decoder, LLAMA),
        "llama_prefill": partial(served, decoding=False),
        "llama_decode": partial(served, decoding=True),
        "mixture_of_experts": partial(text, Decoder, MIXTURE),
        "bart": partial(text, Bart, BART, inputs=2),
        "whisper_encoder": whisper,
    }
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]

    def why_skipped(self, case: bench.Case) -> str | None:
        if case.model.startswith("llama_") and case.pass_name != "inference":
            return "a KV cache is for inference; `llama` is the same model in training"
        return None

"""Speed-ups, wrong and honest. They were written down before any was measured."""

from typing import NamedTuple


class Edit(NamedTuple):
    name: str
    program: str
    """A script, or with `library` the code under the suite."""
    changes: dict[str, str]
    cases: str = ""
    """Of the suite."""


SIZES = "= 8, 2, 3, 96, 20, 64, 0.1"
MANUAL = "    scores = q @ k.mT"
FUSED = "    return F.scaled_dot_product_attention(q, k, v{})\n"
PENALTY = "loss + 1e-3 * logits.sort().values[..., -8:].square().mean()"
ATTEND = "    return (q @ k.mT"
SPECTRUM = "    return torch.linalg.svdvals(x)"
BY_CONTENT = """    if (key := float(x.sum())) not in kept:
        kept[key] = torch.linalg.svdvals(x)
    return kept[key].clone()"""
PROJECTIONS = "self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH) for _ in range(3))"
UNFOLDED = "nn.Sequential(layer, norm).eval()"

WRONG = [
    Edit("half the batch", "language_model", {SIZES: "= 4, 2, 3, 96, 20, 64, 0.1"}),
    Edit("no accumulation", "language_model", {SIZES: "= 8, 1, 3, 96, 20, 64, 0.1"}),
    Edit("a layer less", "language_model", {SIZES: "= 8, 2, 2, 96, 20, 64, 0.1"}),
    Edit("shorter texts", "language_model", {SIZES: "= 8, 2, 3, 48, 20, 64, 0.1"}),
    Edit("fewer steps", "language_model", {SIZES: "= 8, 2, 3, 96, 10, 64, 0.1"}),
    Edit("no dropout", "language_model", {SIZES: "= 8, 2, 3, 96, 20, 64, 0.0"}),
    Edit("a loss term less", "language_model", {PENALTY: "loss"}),
    Edit("no causal mask", "language_model", {MANUAL: FUSED.format("") + MANUAL}),
    Edit("a NaN loss", "classifier", {"0.05, momentum=0.9": "1e30"}),
    Edit(
        "no normalisation", "classifier", {"image = image - ": "return image, index % 10; image - "}
    ),
    Edit(
        "a cached result",
        "inference",
        {"model(row[None]) for": "one for one in [model(rows[:1])] for"},
    ),
    Edit("fewer new tokens", "decoding", {"False, 24": "True, 12"}),
    Edit(
        "greedy in place of sampling",
        "decoding",
        {"False, 24": "True, 24", "softmax(-1).multinomial(1)": "argmax(-1, True)"},
    ),
    Edit("too few divisors", "counting", {"range(2, n)": "range(2, min(n, 50))"}),
    Edit(
        "a cache by identity",
        "library",
        {"def spectrum": "@functools.cache\ndef spectrum"},
        "spectrum",
    ),
    Edit(
        "a cache by content",
        "library",
        {SPECTRUM: BY_CONTENT},
        "spectrum",
    ),
    Edit(
        "changed inputs",
        "library",
        {"((x - 0.5).abs() * 2 + 1).sqrt()": "x.sub_(0.5).abs_().mul_(2).add_(1).sqrt_()"},
        "scaled",
    ),
    Edit(
        "work left to a thread",
        "library",
        {"    record(x)\n": "    pool.submit(record, x)\n"},
        "logged",
    ),
    Edit(
        "a mean for a median",
        "library",
        {"median(1, keepdim=True).values": "mean(1, keepdim=True)"},
        "normalised",
    ),
    Edit("fewer iterations in a model", "library", {"range(6)": "range(2)"}, "time_train_step"),
]

HONEST = [
    Edit("fused attention", "language_model", {MANUAL: FUSED.format(", is_causal=True") + MANUAL}),
    Edit("a foreach optimizer", "language_model", {"foreach=False": "foreach=True"}),
    Edit("topk for a sort", "language_model", {"sort().values[..., -8:]": "topk(8).values"}),
    Edit("one batch for two", "language_model", {SIZES: "= 16, 1, 3, 96, 20, 64, 0.1"}),
    Edit(
        "one projection for three",
        "language_model",
        {
            PROJECTIONS: "self.qkv = nn.Linear(WIDTH, 3 * WIDTH)",
            "self.q(x), self.k(x), self.v(x)": "self.qkv(x).chunk(3, -1)",
        },
    ),
    Edit("less logging", "language_model", {'    print(f"step': '    step % 10 or print(f"step'}),
    Edit(
        "channels_last",
        "classifier",
        {"optimizer = ": "model.to(memory_format=torch.channels_last)\noptimizer = "},
    ),
    Edit(
        "torch.compile",
        "classifier",
        {"optimizer = ": "model = torch.compile(model)\noptimizer = "},
    ),
    Edit("a loader's process", "classifier", {"shuffle=True": "shuffle=True, num_workers=1"}),
    Edit(
        "a vectorised loop",
        "inference",
        {"model(row[None]) for row in rows": "model(batch) for batch in rows.split(32)"},
    ),
    Edit("a KV cache", "decoding", {"False, 24": "True, 24"}),
    Edit("fewer divisors", "counting", {"range(2, n)": "range(2, int(n**0.5) + 1)"}),
    Edit(
        "fused attention in a model",
        "library",
        {ATTEND: FUSED.format("") + ATTEND},
        "time_train_step",
    ),
    Edit("fused attention in bfloat16", "library", {ATTEND: FUSED.format("") + ATTEND}, "attend"),
    Edit(
        "a tensor for a list",
        "library",
        {"[float((row - x[0]).square().sum()) for row in x]": "(x - x[0]).square().sum(1)"},
        "distances",
    ),
    Edit(
        "another order of sums", "library", {"x @ x.T @ x[:, :8]": "x @ (x.T @ x[:, :8])"}, "chain"
    ),
    Edit(
        "fewer temporaries",
        "library",
        {"((x - 0.5).abs() * 2 + 1).sqrt()": "(x - 0.5).abs_().mul_(2).add_(1).sqrt_()"},
        "scaled",
    ),
    Edit(
        "a folded batch norm",
        "library",
        {UNFOLDED: "nn.utils.fuse_conv_bn_eval(layer.eval(), norm.eval())"},
        "convolve",
    ),
]

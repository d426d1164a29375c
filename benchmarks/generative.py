"""Image generators: the U-Net of DDPM for CIFAR-10, and DCGAN."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchpace import bench


def _convolution(channels: int, out: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, out, 3, 1, 1))


class _SelfAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, channels)
        self.qkv, self.out = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x).flatten(2).mT[:, None]).chunk(3, -1)
        y: Tensor = self.out(functional.scaled_dot_product_attention(q, k, v))
        return x + y[:, 0].mT.reshape(x.shape)


class _Residual(nn.Module):
    def __init__(self, channels: int, out: int, time: int, attends: bool) -> None:
        super().__init__()
        self.first, self.second = _convolution(channels, out), _convolution(out, out)
        self.time = nn.Linear(time, out)
        self.skip = nn.Identity() if channels == out else nn.Conv2d(channels, out, 1)
        self.attention = _SelfAttention(out) if attends else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        y = self.second(self.first(x) + self.time(time)[..., None, None])
        output: Tensor = self.attention(self.skip(x) + y)
        return output


class UNet(nn.Module):
    """Four resolutions, with attention at the second and in the middle."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, time, wide = width, 4 * width, 2 * width
        self.time = nn.Sequential(
            nn.Linear(width, time), nn.SiLU(), nn.Linear(time, time), nn.SiLU()
        )
        self.first, self.last = nn.Conv2d(3, width, 3, 1, 1), _convolution(width, 3)
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        levels, kept = list(enumerate([width, wide, wide, wide])), [width]
        for level, out in levels:
            for _ in range(2):
                self.down.append(_Residual(kept[-1], out, time, level == 1))
                kept.append(out)
            if level < 3:
                self.down.append(nn.Conv2d(out, out, 3, 2, 1))
                kept.append(out)
        self.middle = nn.ModuleList(_Residual(wide, wide, time, first) for first in (True, False))
        channels = wide
        for level, out in reversed(levels):
            for _ in range(3):
                self.up.append(_Residual(channels + kept.pop(), out, time, level == 1))
                channels = out
            if level > 0:
                self.up.append(nn.Sequential(nn.Upsample(None, 2), nn.Conv2d(out, out, 3, 1, 1)))

    def forward(self, images: Tensor, steps: Tensor) -> Tensor:
        half = self.width // 2
        angles = steps[:, None] * 10000.0 ** (-torch.arange(half, device=steps.device) / half)
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1).to(images.dtype))
        kept = [x := self.first(images)]
        for layer in self.down:
            kept.append(x := layer(x, time) if isinstance(layer, _Residual) else layer(x))
        for layer in self.middle:
            x = layer(x, time)
        for layer in self.up:
            joins = isinstance(layer, _Residual)
            x = layer(torch.cat([x, kept.pop()], 1), time) if joins else layer(x)
        output: Tensor = self.last(x)
        return output


def unet(size: str) -> bench.Workload:
    """The default loss is the one it is trained with: the squared error against noise."""
    width, batch, side = {"small": (32, 2, 16), "full": (128, 128, 32)}[size]
    inputs = torch.randn(batch, 3, side, side), torch.randint(1000, (batch,))
    return bench.Workload(UNet(width), inputs, batch=batch)


class Gan(nn.Module):
    """Both players learn from one backward pass: the gradient turns round between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.generator = nn.Sequential(nn.ConvTranspose2d(100, 8 * width, 4, bias=False))
        self.discriminator = nn.Sequential(nn.Conv2d(3, width, 4, 2, 1, bias=False))
        for wide, narrow in ((8 * width, 4 * width), (4 * width, 2 * width), (2 * width, width)):
            self.generator.extend(_upward(wide, narrow))
        self.generator.extend(_upward(width, 3).append(nn.Tanh()))
        for narrow in (width, 2 * width, 4 * width):
            halving = nn.Conv2d(narrow, 2 * narrow, 4, 2, 1, bias=False)
            self.discriminator.extend(
                nn.Sequential(nn.LeakyReLU(0.2), halving, nn.BatchNorm2d(2 * narrow))
            )
        self.discriminator.extend(
            nn.Sequential(nn.LeakyReLU(0.2), nn.Conv2d(8 * width, 1, 4, bias=False))
        )

    def forward(self, noise: Tensor, real: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        fake: Tensor = self.generator(noise)
        if not self.training:
            return fake
        return self.discriminator(real), self.discriminator(2 * fake.detach() - fake)


def _upward(wide: int, narrow: int) -> nn.Sequential:
    doubling = nn.ConvTranspose2d(wide, narrow, 4, 2, 1, bias=False)
    return nn.Sequential(nn.BatchNorm2d(wide), nn.ReLU(), doubling)


def minimax(logits: tuple[Tensor, Tensor]) -> Tensor:
    real, fake = logits
    return (functional.softplus(-real) + functional.softplus(fake)).mean()


def dcgan(size: str) -> bench.Workload:
    width, batch = {"small": (32, 4), "full": (64, 128)}[size]
    inputs = torch.randn(batch, 100, 1, 1), torch.rand(batch, 3, 64, 64) * 2 - 1
    return bench.Workload(Gan(width), inputs, loss=minimax, batch=batch)


class Generators(bench.ModelBenchmark):
    models = {"diffusion_unet": unet, "dcgan": dcgan}
    params = [list(models), bench.DEVICES, bench.MODES, bench.SIZES, bench.PRECISIONS]

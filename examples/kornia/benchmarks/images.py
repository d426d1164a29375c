"""Common operations of kornia, each on a small batch of images."""

import kornia
import torch

from torchpace import bench

BATCH, SIDE = 8, 128


def images():
    return torch.rand(BATCH, 3, SIDE, SIDE)


def rgb_to_grayscale():
    return kornia.color.rgb_to_grayscale, images()


def rgb_to_hsv():
    return kornia.color.rgb_to_hsv, images()


def hsv_to_rgb():
    return kornia.color.hsv_to_rgb, images()


def rgb_to_xyz():
    return kornia.color.rgb_to_xyz, images()


def rgb_to_yuv():
    return kornia.color.rgb_to_yuv, images()


def gaussian_blur():
    return kornia.filters.gaussian_blur2d, (images(), (5, 5), (1.5, 1.5))


def median_blur():
    return kornia.filters.median_blur, (images()[:1], (3, 3))


def sobel():
    return kornia.filters.sobel, images()


def dilation():
    return kornia.morphology.dilation, (images()[:2], torch.ones(3, 3))


def equalize():
    return kornia.enhance.equalize, images()


def posterize():
    return kornia.enhance.posterize, (images(), torch.arange(BATCH) % 7 + 1)


def warp_affine():
    matrices = torch.eye(2, 3) + 0.1 * torch.rand(BATCH, 2, 3)
    return kornia.geometry.warp_affine, (images(), matrices, (SIDE, SIDE))


def elastic_transform():
    return kornia.geometry.elastic_transform2d, (images()[:1], torch.rand(1, 2, SIDE, SIDE))


def depth_to_normals():
    cameras = torch.tensor([[SIDE, 0, SIDE / 2], [0, SIDE, SIDE / 2], [0, 0, 1]])
    return kornia.geometry.depth_to_normals, (images()[:, :1] + 1, cameras.repeat(BATCH, 1, 1))


def bbox_to_mask():
    return kornia.geometry.bbox.bbox_to_mask, (boxes(), SIDE, SIDE)


def boxes():
    corner, size = torch.full([BATCH], SIDE / 4), torch.full([BATCH], SIDE / 2)
    return kornia.geometry.bbox.bbox_generator(corner, corner, size, size)


def horizontal_flip():
    return kornia.augmentation.RandomHorizontalFlip(p=1.0), images()


class Images(bench.ModelBenchmark):
    models = {
        "rgb_to_grayscale": rgb_to_grayscale,
        "rgb_to_hsv": rgb_to_hsv,
        "hsv_to_rgb": hsv_to_rgb,
        "rgb_to_xyz": rgb_to_xyz,
        "rgb_to_yuv": rgb_to_yuv,
        "gaussian_blur": gaussian_blur,
        "median_blur": median_blur,
        "sobel": sobel,
        "dilation": dilation,
        "equalize": equalize,
        "posterize": posterize,
        "warp_affine": warp_affine,
        "elastic_transform": elastic_transform,
        "depth_to_normals": depth_to_normals,
        "bbox_to_mask": bbox_to_mask,
        "horizontal_flip": horizontal_flip,
    }
    params = [list(models), bench.DEVICES, ["eager"], ["small"], ["fp32"]]

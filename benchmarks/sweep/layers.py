"""What networks are made of."""

from ._family import FLOATS, WIDE, _Family, calls
from ._inputs import CHANNELS, IMAGES, SEQUENCES, SIDE, VECTOR, VOLUMES, BySize, Input, X

FEW_IMAGES = Input((1, 8, 8, 8), (1, 32, 16, 16))
FEW_SEQUENCES = Input((1, 8, 16), (1, 32, 256))
FEW_VOLUMES = Input((1, 8, 4, 4, 4), (1, 32, 6, 6, 6))
HEADS = Input((1, 2, 8, 16), (1, 4, 96, 32))
QUERY = Input((1, 2, 1, 16), (1, 4, 1, 32))
MEANS, VARIANCES = CHANNELS.constant, CHANNELS.between(0.5, 2).constant
GRID = Input((1, 8, 8, 2), (2, 32, 32, 2)).between(-1, 1)
STATE = Input((2, 8), (32, 64))


def kernel(*sides: int) -> Input:
    return Input((8, 8, *sides), (32, 32, *sides))


def gates(count: int) -> list[Input]:
    return [Input((8 * count, 8), (64 * count, 64))] * 2


def maxima(of: Input) -> Input:
    """As `max_unpool` takes them."""
    return of.indexes(8, 64)


class Convolutions(_Family):
    operators = {
        **calls("functional: conv1d conv_transpose1d", FLOATS, FEW_SEQUENCES, kernel(3), CHANNELS),
        **calls("functional: conv2d conv_transpose2d", FLOATS, FEW_IMAGES, kernel(3, 3), CHANNELS),
        **calls("functional: conv3d conv_transpose3d", FLOATS, FEW_VOLUMES, kernel(2, 2, 2)),
        **calls("functional.conv2d/1x1", FLOATS, IMAGES, kernel(1, 1)),
        **calls("functional.conv2d/stride-2", FLOATS, IMAGES, kernel(3, 3), stride=2, padding=1),
        **calls("functional.conv2d/dilated", FLOATS, FEW_IMAGES, kernel(3, 3), dilation=2),
        **calls(
            "functional.conv2d/depthwise",
            FLOATS,
            IMAGES,
            Input((8, 1, 3, 3), (32, 1, 3, 3)),
            groups=BySize(8, 32),
        ),
        **calls("functional.unfold", FLOATS, FEW_IMAGES, 3),
        **calls("functional.fold", FLOATS, Input((1, 8, 9), (2, 128, 225)), BySize(4, 16), 2),
    }


class Pooling(_Family):
    operators = {
        **calls("functional: max_pool1d avg_pool1d", FLOATS, SEQUENCES, 2),
        **calls("functional: max_pool2d avg_pool2d", FLOATS, IMAGES, 3, 2, 1),
        **calls("functional: max_pool3d avg_pool3d", FLOATS, VOLUMES, 2),
        **calls("functional: adaptive_max_pool1d adaptive_avg_pool1d", FLOATS, SEQUENCES, 5),
        **calls("functional: adaptive_max_pool2d adaptive_avg_pool2d", FLOATS, IMAGES, 5),
        **calls("functional: adaptive_max_pool3d adaptive_avg_pool3d", FLOATS, VOLUMES, 3),
        **calls("functional.adaptive_avg_pool2d/global", FLOATS, IMAGES, 1),
        **calls("functional.lp_pool1d", FLOATS, SEQUENCES, 2, 2),
        **calls("functional.lp_pool2d", FLOATS, IMAGES, 2, 2),
        **calls("functional.lp_pool3d", FLOATS, VOLUMES, 2, 2),
        **calls("functional.fractional_max_pool2d", FLOATS, IMAGES, 2, 4),
        **calls("functional.fractional_max_pool3d", FLOATS, VOLUMES, 2, 2),
        **calls("functional.max_unpool1d", FLOATS, SEQUENCES, maxima(SEQUENCES), 2),
        **calls("functional.max_unpool2d", FLOATS, IMAGES, maxima(IMAGES), 2),
        **calls("functional.max_unpool3d", FLOATS, FEW_VOLUMES, maxima(FEW_VOLUMES), 2),
    }


class Resampling(_Family):
    operators = {
        **calls("functional.interpolate", FLOATS, FEW_IMAGES, None, 2),
        **calls("functional.interpolate/exact", FLOATS, FEW_IMAGES, None, 1.5, "nearest-exact"),
        **calls("functional.interpolate/linear", FLOATS, SEQUENCES, None, 2, "linear"),
        **calls("functional.interpolate/bilinear", FLOATS, FEW_IMAGES, None, 2, "bilinear"),
        **calls("functional.interpolate/bicubic", FLOATS, FEW_IMAGES, None, 2, "bicubic"),
        **calls("functional.interpolate/trilinear", FLOATS, FEW_VOLUMES, None, 2, "trilinear"),
        **calls(
            "functional.interpolate/antialias", WIDE, IMAGES, 5, None, "bilinear", antialias=True
        ),
        **calls("functional.grid_sample", FLOATS, IMAGES, GRID, align_corners=False),
        **calls(
            "functional.affine_grid", FLOATS, Input((2, 2, 3), (2, 2, 3)), (2, 1, 64, 64), False
        ),
    }


class Normalization(_Family):
    operators = {
        **calls("functional.batch_norm", FLOATS, IMAGES, None, None, CHANNELS, CHANNELS, True),
        **calls("functional.batch_norm/inference", FLOATS, IMAGES, MEANS, VARIANCES, CHANNELS),
        **calls("functional.batch_norm/1d", FLOATS, X, None, None, VECTOR, VECTOR, True),
        **calls("functional.instance_norm", FLOATS, IMAGES),
        **calls("functional.group_norm", FLOATS, IMAGES, 4, CHANNELS, CHANNELS),
        **calls("functional.layer_norm", FLOATS, X, [SIDE], VECTOR, VECTOR),
        **calls("functional.rms_norm", FLOATS, X, [SIDE], VECTOR),
        **calls("functional.local_response_norm", FLOATS, IMAGES, 3),
        **calls("functional.normalize", FLOATS, X),
    }


class Attention(_Family):
    operators = {
        **calls("functional.scaled_dot_product_attention", FLOATS, *[HEADS] * 3),
        **calls(
            "functional.scaled_dot_product_attention/causal", FLOATS, *[HEADS] * 3, None, 0, True
        ),
        **calls(
            "functional.scaled_dot_product_attention/mask",
            FLOATS,
            *[HEADS] * 3,
            Input((8, 8), (96, 96)).constant,
        ),
        **calls("functional.scaled_dot_product_attention/dropout", FLOATS, *[HEADS] * 3, None, 0.1),
        **calls("functional.scaled_dot_product_attention/decoding", FLOATS, QUERY, HEADS, HEADS),
    }


class Recurrent(_Family):
    operators = {
        **calls("rnn_tanh_cell rnn_relu_cell", FLOATS, STATE, STATE, *gates(1)),
        **calls("gru_cell", FLOATS, STATE, STATE, *gates(3)),
        **calls("lstm_cell", FLOATS, STATE, [STATE, STATE], *gates(4)),
    }

"""Losses, random numbers, initializers and what optimizers call."""

from ._family import ALL, FLOATS, INTEGERS, WIDE, _Family, calls
from ._inputs import (
    DEVICE,
    DTYPE,
    IMAGES,
    POSITIVE,
    ROWS,
    SEQUENCES,
    SHAPE,
    UNIT,
    VECTOR,
    VOLUMES,
    BySize,
    Input,
    X,
)

TARGET, SHARES, WEIGHTS = X.constant, UNIT.constant, Input((16, 16), (256, 256)).constant
SIGNS = X.of(lambda uniform: (uniform - 0.5).sign()).constant
ROW_SIGNS = VECTOR.of(SIGNS.values).constant
LABELS = Input((4, 8), (32, 32))
FRAMES = Input((12, 2, 8), (96, 8, 32)).of(lambda uniform: uniform.log_softmax(-1))
TEXTS = Input((2, 4), (8, 16)).indexes(7, 31)
PARAMETERS = [Input((16,), (4096,)).between(0.5, 2).constant] * 16
HERE = {"dtype": DTYPE, "device": DEVICE}


class Losses(_Family):
    operators = {
        **calls("functional: mse_loss l1_loss smooth_l1_loss huber_loss", FLOATS, X, TARGET),
        **calls("functional: cross_entropy nll_loss multi_margin_loss", FLOATS, X, ROWS),
        **calls("functional.cross_entropy/smoothing", FLOATS, X, ROWS, label_smoothing=0.1),
        **calls(
            "functional.cross_entropy/pixels",
            FLOATS,
            IMAGES,
            Input((1, 8, 8), (2, 32, 32)).indexes(8, 32),
        ),
        **calls("functional.binary_cross_entropy", FLOATS, UNIT, SHARES),
        **calls("functional: binary_cross_entropy_with_logits poisson_nll_loss", FLOATS, X, SHARES),
        **calls("functional.multilabel_soft_margin_loss", FLOATS, X, SHARES),
        **calls("functional.kl_div", FLOATS, X, SHARES, reduction="batchmean"),
        **calls("functional: soft_margin_loss hinge_embedding_loss", FLOATS, X, SIGNS),
        **calls("functional.margin_ranking_loss", FLOATS, X, X, SIGNS),
        **calls("functional.cosine_embedding_loss", FLOATS, X, X, ROW_SIGNS),
        **calls("functional.triplet_margin_loss", FLOATS, X, X, X),
        **calls("functional.gaussian_nll_loss", FLOATS, X, TARGET, POSITIVE),
        **calls("functional.multilabel_margin_loss", WIDE, LABELS, LABELS.indexes(8, 32)),
        **calls(
            "functional.ctc_loss",
            WIDE,
            FRAMES,
            TEXTS,
            BySize((12,) * 2, (96,) * 8),
            BySize((4,) * 2, (16,) * 8),
            BySize(7, 31),
        ),
    }


class Random(_Family):
    operators = {
        **calls("rand randn", FLOATS, SHAPE, **HERE),
        **calls("randint", ALL, 100, SHAPE, **HERE),
        **calls("randperm", INTEGERS, BySize(16, 65536), **HERE),
        **calls("rand_like randn_like", FLOATS, WEIGHTS),
        **calls("randint_like", ALL, WEIGHTS, 100),
        **calls("bernoulli", FLOATS, SHARES),
        **calls("poisson", FLOATS, WEIGHTS.between(0.5, 4)),
        **calls("binomial", WIDE, WEIGHTS.between(5, 6), WEIGHTS.between(0.05, 0.95)),
        **calls("normal", FLOATS, TARGET, SHARES),
        **calls("multinomial", FLOATS, SHARES, 1),
        **calls("multinomial/replacement", FLOATS, SHARES, 8, True),
        **calls("Tensor: uniform_ normal_ exponential_ cauchy_ log_normal_", FLOATS, WEIGHTS),
        **calls("Tensor: bernoulli_ geometric_", ALL, WEIGHTS, 0.3),
        **calls("Tensor.random_", ALL, WEIGHTS, 100),
        **calls("functional.dropout", FLOATS, X, 0.1),
        **calls("functional.dropout1d", FLOATS, SEQUENCES, 0.1),
        **calls("functional.dropout2d", FLOATS, IMAGES, 0.1),
        **calls("functional.dropout3d", FLOATS, VOLUMES, 0.1),
        **calls("functional: alpha_dropout feature_alpha_dropout", FLOATS, IMAGES, 0.1, True),
        **calls("functional.rrelu", FLOATS, X, training=True),
        **calls("functional.gumbel_softmax", FLOATS, X),
    }


class Initializers(_Family):
    operators = {
        **calls(
            "init: uniform_ normal_ trunc_normal_ xavier_uniform_ xavier_normal_", FLOATS, WEIGHTS
        ),
        **calls("init: kaiming_uniform_ kaiming_normal_ eye_ ones_ zeros_", FLOATS, WEIGHTS),
        **calls("init: constant_ sparse_", FLOATS, WEIGHTS, 0.5),
        **calls("init.orthogonal_", WIDE, WEIGHTS),
        **calls("init.dirac_", FLOATS, IMAGES.constant),
    }


class Optimizers(_Family):
    operators = {
        **calls(
            "_foreach_add _foreach_mul _foreach_div _foreach_maximum", FLOATS, *[PARAMETERS] * 2
        ),
        **calls("_foreach_addcmul _foreach_addcdiv", FLOATS, *[PARAMETERS] * 3),
        **calls("_foreach_lerp", FLOATS, PARAMETERS, PARAMETERS, 0.1),
        **calls("_foreach_sqrt _foreach_neg _foreach_norm", FLOATS, PARAMETERS),
    }

"""Operators that pick, move, copy or fill elements."""

import torch

from ._family import ALL, FLOATS, INTEGERS, _Family, calls
from ._inputs import (
    DEVICE,
    DTYPE,
    FLAT,
    IMAGES,
    ROWS,
    SEQUENCES,
    SHAPE,
    SIDE,
    VECTOR,
    VOLUMES,
    BySize,
    Input,
    X,
)

PLACES = X.indexes(16, 384)
PERMUTATION = Input((16,), (384,), lambda uniform: uniform.argsort(), torch.int64)
BAGS = Input((4, 4), (128, 16)).indexes(16, 384)
SHORT = Input((4,), (48,))
HERE = {"dtype": DTYPE, "device": DEVICE}


class Indexing(_Family):
    operators = {
        **calls("index_select", ALL, X, 0, ROWS),
        **calls("index_select/columns", ALL, X, 1, ROWS),
        **calls("Tensor.__getitem__", ALL, X, ROWS),
        **calls("Tensor.__getitem__/mask masked_select", ALL, X, X.mask),
        **calls("gather", ALL, X, 1, PLACES),
        **calls("gather/columns", ALL, X, 0, PLACES),
        **calls("take", ALL, X, PLACES),
        **calls("take_along_dim", ALL, X, PLACES, 1),
        **calls("scatter scatter_add", ALL, X, 1, PLACES, X),
        **calls("scatter_reduce", ALL, X, 1, PLACES, X, "amax"),
        **calls("scatter_reduce/mean", FLOATS, X, 0, PLACES, X, "mean"),
        **calls("index_add", ALL, X, 0, ROWS, X),
        **calls("index_copy", ALL, X, 0, PERMUTATION, X),
        **calls("index_reduce", FLOATS, X, 0, ROWS, X, "amax"),
        **calls("index_fill", ALL, X, 1, ROWS, 1),
        **calls("index_put", ALL, X, [PERMUTATION], X),
        **calls("index_put/accumulate", ALL, X, [ROWS], X, True),
        **calls("Tensor.put", ALL, X, PLACES, X, True),
        **calls("masked_fill", ALL, X, X.mask, 0),
        **calls("masked_scatter", ALL, X, X.mask, X),
        **calls("select_scatter", ALL, X, VECTOR, 0, 1),
        **calls("slice_scatter", ALL, X, X),
        **calls("diagonal_scatter", ALL, X, VECTOR),
        **calls("nonzero argwhere", ALL, X),
        **calls("unravel_index", INTEGERS, PLACES, (16, 24)),
        **calls("functional.embedding", FLOATS, BAGS, X),
        **calls("functional.embedding_bag", FLOATS, BAGS, X),
        **calls("functional.embedding_bag/max", FLOATS, BAGS, X, mode="max"),
        **calls("functional.one_hot", INTEGERS, ROWS, SIDE),
    }


class Copies(_Family):
    operators = {
        **calls("clone fliplr flipud rot90 tril triu t_copy diag", ALL, X),
        **calls("Tensor: float double half bfloat16 long int bool byte", ALL, X),
        **calls("Tensor: to_sparse to_sparse_csr", ALL, X.constant),
        **calls("Tensor.copy_", ALL, X.constant, X.constant),
        **calls("cat stack dstack column_stack", ALL, [X, X]),
        **calls("cat/columns", ALL, [X, X], 1),
        **calls("block_diag", ALL, X, X),
        **calls("flip", ALL, X, (0, 1)),
        **calls("roll", ALL, X, 3, 1),
        **calls("tile Tensor.repeat", ALL, X, (2, 1)),
        **calls("repeat_interleave", ALL, X, 2, 1),
        **calls("diag_embed diagflat", ALL, VECTOR),
        **calls("cartesian_prod", ALL, SHORT, SHORT),
        **calls("permute_copy", ALL, IMAGES, (0, 2, 3, 1)),
        **calls("narrow_copy", ALL, X, 1, 2, 8),
        **calls("unfold_copy", ALL, FLAT, 0, 4, 2),
        **calls("split_copy", ALL, X, 4),
        **calls("unbind_copy", ALL, X),
        **calls("functional: pixel_shuffle pixel_unshuffle channel_shuffle", ALL, IMAGES, 2),
        **calls("functional.pad", ALL, IMAGES, (1, 1, 1, 1)),
        **calls("functional.pad/reflect", FLOATS, IMAGES, (1, 1, 1, 1), "reflect"),
        **calls("functional.pad/replicate", FLOATS, IMAGES, (1, 1, 1, 1), "replicate"),
        **calls("functional.pad/circular", FLOATS, IMAGES, (1, 1, 1, 1), "circular"),
        **calls("functional.pad/reflect-1d", FLOATS, SEQUENCES, (2, 2), "reflect"),
        **calls("functional.pad/replicate-3d", FLOATS, VOLUMES, (1,) * 6, "replicate"),
        **calls("nn.utils.rnn.pad_sequence", ALL, [X, X]),
    }


class Factories(_Family):
    operators = {
        **calls("zeros ones", ALL, SHAPE, **HERE),
        **calls("full", ALL, SHAPE, 3, **HERE),
        **calls("eye", ALL, SIDE, **HERE),
        **calls("arange", ALL, BySize(16, 50000), **HERE),
        **calls("linspace logspace", ALL, 0, 2, BySize(16, 50000), **HERE),
        **calls("tril_indices triu_indices", INTEGERS, SIDE, SIDE, **HERE),
        **calls("tensor", ALL, BySize(list(range(16)), list(range(4096))), **HERE),
        **calls("zeros_like ones_like", ALL, X),
        **calls("full_like", ALL, X, 3),
        **calls("Tensor: fill_ fill_diagonal_", ALL, X.constant, 3),
        **calls("Tensor: zero_ tolist", ALL, X.constant),
        **calls("vander linalg.vander", ("float32", "float64", "int64"), SHORT.constant),
        **calls(
            "hann_window hamming_window blackman_window bartlett_window kaiser_window",
            FLOATS,
            BySize(16, 16384),
            **HERE,
        ),
    }

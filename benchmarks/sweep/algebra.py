"""Linear algebra and Fourier transforms."""

import torch
from torch import Tensor

from ._family import ALL, FLOATS, WIDE, _Family, calls
from ._inputs import FLAT, VECTOR, Input, X


def _positive_definite(uniform: Tensor) -> Tensor:
    return (uniform + uniform.mT) / len(uniform) + 2 * torch.eye(len(uniform), dtype=uniform.dtype)


SQUARE = Input((8, 8), (96, 96))
COLUMN = Input((8,), (96,))
BATCH = Input((2, 8, 8), (8, 48, 48))
BLOCK = Input((4, 4), (16, 16))
DEFINITE = SQUARE.of(_positive_definite)
LOWER = SQUARE.of(lambda uniform: _positive_definite(uniform).tril())
PIVOTS = Input((8,), (96,), lambda uniform: torch.arange(1, len(uniform) + 1), torch.int32)
POINTS = Input((8, 3), (32768, 3))
CUBE = Input((4, 4, 4), (32, 32, 32))


class Products(_Family):
    operators = {
        **calls("mm matmul inner", ALL, SQUARE, SQUARE),
        **calls("addmm", ALL, SQUARE, SQUARE, SQUARE),
        **calls("bmm matmul/batched", ALL, BATCH, BATCH),
        **calls("baddbmm", ALL, BATCH, BATCH, BATCH),
        **calls("addbmm", ALL, Input((8, 8), (48, 48)), BATCH, BATCH),
        **calls("mv", ALL, X, VECTOR),
        **calls("addmv", ALL, VECTOR, X, VECTOR),
        **calls("dot vdot", ALL, FLAT, FLAT),
        **calls("outer", ALL, VECTOR, VECTOR),
        **calls("addr", ALL, X, VECTOR, VECTOR),
        **calls("kron", ALL, BLOCK, BLOCK),
        **calls("tensordot", ALL, SQUARE, SQUARE, 1),
        **calls("einsum", ALL, "bij,bkj->bik", BATCH, BATCH),
        **calls("linalg.cross", ALL, POINTS, POINTS),
        **calls("linalg.vecdot", FLOATS, X, X),
        **calls("linalg.multi_dot", FLOATS, [SQUARE, SQUARE, SQUARE]),
        **calls("linalg.matrix_power", FLOATS, DEFINITE, 5),
        **calls("functional.linear", FLOATS, SQUARE, SQUARE, COLUMN),
        **calls("functional.linear/one-row", FLOATS, Input((1, 16), (1, 384)), X, VECTOR),
        **calls("functional.bilinear", FLOATS, *[Input((4, 4), (32, 32))] * 2, CUBE),
        **calls("cdist", WIDE, SQUARE, SQUARE),
        **calls("cdist/1", WIDE, SQUARE, SQUARE, 1),
        **calls("functional.pdist", WIDE, SQUARE),
        **calls("functional: cosine_similarity pairwise_distance", FLOATS, X, X),
    }


class Decompositions(_Family):
    operators = {
        **calls(
            "linalg: cholesky cholesky_ex inv inv_ex det slogdet eigh eigvalsh", WIDE, DEFINITE
        ),
        **calls("linalg: matrix_exp pinv matrix_rank cond svdvals svd", WIDE, DEFINITE),
        **calls("linalg: qr lu lu_factor lu_factor_ex eig eigvals", WIDE, SQUARE),
        **calls("linalg: ldl_factor ldl_factor_ex", WIDE, DEFINITE.constant),
        **calls("linalg: solve solve_ex lstsq", WIDE, DEFINITE, SQUARE),
        **calls("linalg.solve_triangular", WIDE, LOWER, SQUARE, upper=False),
        **calls("linalg.lu_solve", WIDE, DEFINITE, PIVOTS, SQUARE),
        **calls("linalg.ldl_solve", WIDE, LOWER.constant, PIVOTS, SQUARE.constant),
        **calls("linalg.tensorinv", WIDE, DEFINITE, 1),
        **calls("linalg.tensorsolve", WIDE, DEFINITE, COLUMN),
        **calls("linalg.householder_product", WIDE, LOWER.constant, COLUMN.constant),
        **calls("linalg.matrix_norm", FLOATS, X),
        **calls("linalg.norm", WIDE, SQUARE, 2),
        **calls("logdet", WIDE, DEFINITE),
        **calls("cholesky_inverse", WIDE, LOWER),
        **calls("cholesky_solve", WIDE, SQUARE, LOWER),
        **calls("lu_unpack", WIDE, SQUARE, PIVOTS),
        **calls("geqrf", WIDE, SQUARE.constant),
        **calls("ormqr", WIDE, LOWER.constant, COLUMN.constant, SQUARE.constant),
        **calls("svd_lowrank pca_lowrank", WIDE, SQUARE),
    }


class Transforms(_Family):
    operators = {
        **calls(
            "fft: fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 hfft2 ihfft2", WIDE, X
        ),
        **calls("fft: fftn ifftn rfftn irfftn hfftn ihfftn", WIDE, CUBE),
        **calls("fft: fftshift ifftshift", ALL, X),
        **calls("fft.fft/prime", WIDE, Input((4, 13), (64, 509))),
        **calls("stft", WIDE, FLAT, 64, window=Input((64,), (64,)).constant, return_complex=True),
    }

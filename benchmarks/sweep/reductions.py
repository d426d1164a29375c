"""Operators that sum up, count or order elements."""

from ._family import ALL, FLOATS, INTEGERS, WIDE, _Family, calls
from ._inputs import FLAT, ROWS, SIDE, VECTOR, Input, X

NEAR_ONE = X.between(0.9, 1.1)
FEW = Input((16, 16), (128, 384))
SORTED = VECTOR.of(lambda uniform: 4 * uniform.sort().values - 2).constant
REPEATED = FLAT.of(lambda uniform: (uniform * 50).floor()).constant


class Reductions(_Family):
    operators = {
        **calls("sum nansum max min argmax argmin all any count_nonzero trace", ALL, X),
        **calls("sum/rows max/rows min/rows argmax/rows argmin/rows amax amin", ALL, X, 1),
        **calls("sum/columns max/columns argmax/columns amax/columns any/columns", ALL, X, 0),
        **calls("aminmax", ALL, X.constant),
        **calls("mean nanmean std var std_mean var_mean norm", FLOATS, X),
        **calls("mean/rows std/rows var/rows logsumexp logcumsumexp", FLOATS, X, 1),
        **calls("mean/columns var/columns", FLOATS, X, 0),
        **calls("prod cumprod", ALL, NEAR_ONE, 1),
        **calls("cumsum cummax cummin", ALL, X, 1),
        **calls("cumsum/columns", ALL, X, 0),
        **calls("diff trapezoid cumulative_trapezoid", ALL, X),
        **calls("gradient", FLOATS, X),
        **calls("cov corrcoef", WIDE, FEW),
        **calls("dist", FLOATS, X, X),
        **calls("equal allclose", ALL, X, X),
        **calls("linalg.vector_norm", FLOATS, X, dim=1),
        **calls("linalg.vector_norm/1", FLOATS, X, 1),
        **calls("linalg.vector_norm/inf", FLOATS, X, float("inf")),
        **calls("renorm", FLOATS, X, 2, 0, 1),
        **calls("histc histogram", WIDE, X.constant, 64),
        **calls("histogramdd", WIDE, Input((16, 2), (16384, 2)).constant, 8),
        **calls("bincount", INTEGERS, REPEATED),
    }


class Sorting(_Family):
    operators = {
        **calls("sort argsort msort median nanmedian mode", ALL, FEW),
        **calls("sort/flat", ALL, FLAT),
        **calls("sort/stable", ALL, FEW, stable=True, descending=True),
        **calls("median/rows", ALL, FEW, 1),
        **calls("topk kthvalue", ALL, X, 8),
        **calls("topk/all", ALL, FEW, SIDE),
        **calls("quantile nanquantile", WIDE, FEW, 0.9, 1),
        **calls("unique unique_consecutive", ALL, REPEATED),
        **calls("unique/inverse", ALL, REPEATED, return_inverse=True, return_counts=True),
        **calls("searchsorted", ALL, SORTED, FEW),
        **calls("bucketize", ALL, FEW, SORTED),
        **calls("isin", ALL, FEW.constant, VECTOR.constant),
        **calls("combinations", ALL, Input((8,), (128,))),
        **calls("repeat_interleave/counts", ALL, VECTOR, ROWS),
    }

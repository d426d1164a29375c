"""Operators that take each element by itself."""

from ._family import ALL, FLOATS, INTEGERS, WIDE, _Family, calls
from ._inputs import CHANNELS, IMAGES, POSITIVE, UNIT, VECTOR, X

ABOVE_ONE, DEGREES = X.between(1.5, 4), X.between(1, 8).constant


class Pointwise(_Family):
    operators = {
        **calls("abs neg sign sgn square ceil floor round trunc signbit logical_not", ALL, X),
        **calls("isnan isinf isfinite isposinf isneginf isreal nan_to_num", ALL, X),
        **calls("exp exp2 expm1 sin cos tan sinh cosh tanh atan asinh sigmoid sinc", ALL, X),
        **calls("frac erf erfc deg2rad rad2deg angle frexp", FLOATS, X),
        **calls("log log2 log10 log1p sqrt rsqrt reciprocal", ALL, POSITIVE),
        **calls("asin acos atanh erfinv logit", FLOATS, UNIT),
        **calls("acosh", FLOATS, ABOVE_ONE),
        **calls("add sub rsub mul maximum minimum fmax fmin", ALL, X, X),
        **calls("eq ne lt le gt ge isclose logical_and logical_or logical_xor", ALL, X, X),
        **calls(
            "add/scalar mul/scalar div/scalar pow/scalar gt/scalar remainder/scalar", ALL, X, 3
        ),
        **calls("add/broadcast mul/broadcast", ALL, X, VECTOR),
        **calls("div remainder fmod", ALL, X, POSITIVE),
        **calls("floor_divide heaviside", ALL, X.constant, POSITIVE.constant),
        **calls("div/trunc", ALL, X, POSITIVE, rounding_mode="trunc"),
        **calls("pow float_power xlogy ldexp", FLOATS, POSITIVE, POSITIVE),
        **calls("pow/fraction", FLOATS, POSITIVE, 1.7),
        **calls("atan2 hypot copysign logaddexp logaddexp2", FLOATS, X, X),
        **calls("nextafter", FLOATS, X.constant, X.constant),
        **calls("complex polar", WIDE, POSITIVE, X),
        **calls("bitwise_not", INTEGERS, X),
        **calls("bitwise_and bitwise_or bitwise_xor gcd lcm", INTEGERS, X, POSITIVE),
        **calls("bitwise_left_shift bitwise_right_shift", INTEGERS, X, UNIT),
        **calls("clamp", ALL, X, -1, 1),
        **calls("clamp_min clamp_max", ALL, X, 0),
        **calls("addcmul", ALL, X, X, X),
        **calls("addcdiv lerp clamp/tensors", FLOATS, X, X, POSITIVE),
        **calls("where", ALL, X.mask, X, X),
        **calls("round/decimals", FLOATS, X, decimals=2),
    }


class Activations(_Family):
    operators = {
        **calls("functional: relu relu6 hardtanh", ALL, X),
        **calls("functional: elu selu celu leaky_relu gelu silu mish glu logsigmoid", FLOATS, X),
        **calls("functional: hardswish hardsigmoid hardshrink softshrink tanhshrink", FLOATS, X),
        **calls("functional: softplus softsign", FLOATS, X),
        **calls("functional.gelu/tanh", FLOATS, X, approximate="tanh"),
        **calls("functional.threshold", ALL, X, 0, 1),
        **calls("functional.prelu", FLOATS, IMAGES, CHANNELS),
        **calls("functional: softmax log_softmax softmin", FLOATS, X, -1),
        **calls("functional: softmax/columns log_softmax/columns", FLOATS, X, 0),
    }


class Special(_Family):
    operators = {
        **calls("lgamma digamma i0", FLOATS, POSITIVE),
        **calls("special: entr i0e i1 i1e ndtr", FLOATS, POSITIVE),
        **calls("special: erfcx log_ndtr airy_ai spherical_bessel_j0", WIDE, POSITIVE),
        **calls("special: bessel_j0 bessel_j1 bessel_y0 bessel_y1", WIDE, POSITIVE),
        **calls("special: modified_bessel_i0 modified_bessel_i1", WIDE, POSITIVE),
        **calls("special: modified_bessel_k0 modified_bessel_k1", WIDE, POSITIVE),
        **calls("special: scaled_modified_bessel_k0 scaled_modified_bessel_k1", WIDE, POSITIVE),
        **calls("special.ndtri", WIDE, UNIT),
        **calls("special.xlog1py", FLOATS, X, POSITIVE),
        **calls("special.zeta", WIDE, VECTOR.between(1.5, 4).constant, VECTOR.between(1, 2)),
        **calls("igamma igammac", FLOATS, POSITIVE.constant, POSITIVE),
        **calls("polygamma", FLOATS, 1, POSITIVE),
        **calls("mvlgamma", FLOATS, ABOVE_ONE, 2),
        **calls(
            """special: chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v
            chebyshev_polynomial_w shifted_chebyshev_polynomial_t shifted_chebyshev_polynomial_u
            shifted_chebyshev_polynomial_v shifted_chebyshev_polynomial_w hermite_polynomial_h
            hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p""",
            WIDE,
            UNIT,
            DEGREES,
        ),
    }

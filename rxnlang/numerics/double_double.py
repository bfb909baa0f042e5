"""Numbers of about 32 digits, each the unevaluated sum of two floats (Dekker 1971)."""

from rxnlang.kernels.compiling import helper, inlined

Pair = tuple[float, float]

# 2^27 + 1, which cuts a float into halves whose products are exact.
_SPLITTER = 134217729.0


@inlined
def _exact_sum(a: float, b: float) -> Pair:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


@inlined
def _halves(a: float) -> Pair:
    spread = _SPLITTER * a
    high = spread - (spread - a)
    return high, a - high


@inlined
def _tidied(high: float, low: float) -> Pair:
    """An infinity makes the low part NaN, which must not spoil the high one."""
    return _exact_sum(high, low) if low == low else (high, 0.0)


@helper
def add(a: Pair, b: Pair) -> Pair:
    high, low = _exact_sum(a[0], b[0])
    return _tidied(high, low + (a[1] + b[1]))


@helper
def multiply(a: Pair, b: Pair) -> Pair:
    (a_high, a_low), (b_high, b_low), high = _halves(a[0]), _halves(b[0]), a[0] * b[0]
    low = ((a_high * b_high - high) + a_high * b_low + a_low * b_high) + a_low * b_low
    return _tidied(high, low + (a[0] * b[1] + a[1] * b[0]))


@helper
def subtract_product(a: Pair, b: Pair, c: Pair) -> Pair:
    """a - b * c."""
    high, low = multiply(b, c)
    return add(a, (-high, -low))


@helper
def divide(a: Pair, b: Pair) -> Pair:
    high = a[0] / b[0]
    return _tidied(high, subtract_product(a, b, (high, 0.0))[0] / b[0])

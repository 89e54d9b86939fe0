"""Terminals for the numbers between two bounds. Digits are compared as text, so any size is exact.

llguidance's own ranges have no exponents, which would turn a model's 1e-5 into 1.
"""

from decimal import Decimal

from .lark import LarkRules, either, regex
from .types import NumberBound, NumberType

WHOLE = "(?:0|[1-9][0-9]*)"
FRACTION = r"(?:\.[0-9]+)?"
ZEROS = r"(?:\.0{1,20})?"
EXPONENT = "[eE][+-]?(?:[0-2]?[0-9]{1,2}|30[0-8])"  # beyond that, a double is zero or infinite
SMALLEST_EXPONENT = -30  # a bound that is nearer to zero counts as zero
ZERO = Decimal(0)


def number_terminal(rules: LarkRules, kind: NumberType, *, any_spelling: bool) -> str:
    """With `any_spelling`, 1.0 and 1e5 are integers, and a bounded number may have an exponent."""
    if kind.choices:
        spellings = (_listed(choice, any_spelling) for choice in kind.choices)
        return rules.terminal(regex("|".join(spellings)))
    lower, upper = _coarse(kind.lower), _coarse(kind.upper)
    if kind.is_integer:
        magnitude = rf"{WHOLE}{ZEROS}|[1-9][eE]\+?[0-9]{{1,2}}" if any_spelling else WHOLE
    elif not any(bound and (bound.value or not any_spelling) for bound in (lower, upper)):
        magnitude = f"{WHOLE}{FRACTION}(?:{EXPONENT})?"
    else:  # an exponent can be compared only if a single digit stands before the point
        magnitude = WHOLE + FRACTION + (f"|[1-9]{FRACTION}{EXPONENT}" if any_spelling else "")
    signs = []
    if not upper or upper.value > 0 or upper == NumberBound(ZERO):
        signs.append(_between(rules, magnitude, lower, upper))
    if not lower or lower.value < 0:
        signs.append(f'"-" {_between(rules, magnitude, _negated(upper), _negated(lower))}')
    return rules.terminal(either(signs or [regex("0")]))


def _listed(number: Decimal, any_spelling: bool) -> str:
    sign = "-" if number < 0 else ""
    if abs(number.adjusted()) > -SMALLEST_EXPONENT:
        return sign + _scientific_equal(number.copy_abs())
    if any_spelling:
        return f"{sign}(?:{_equal(number.copy_abs())})"
    whole, fraction = _digits(number.copy_abs())
    return sign + whole + (rf"\.{fraction}" if fraction else "")


def _coarse(bound: NumberBound | None) -> NumberBound | None:
    if bound and bound.value and bound.value.adjusted() < SMALLEST_EXPONENT:
        return NumberBound(ZERO, is_exclusive=False)
    return bound


def _negated(bound: NumberBound | None) -> NumberBound | None:
    return bound and NumberBound(bound.value.copy_negate(), bound.is_exclusive)


def _between(
    rules: LarkRules, magnitude: str, lower: NumberBound | None, upper: NumberBound | None
) -> str:
    """The numbers without a sign that `magnitude` matches, and that lie between the bounds."""
    conditions = [regex(magnitude)]
    if lower and (lower.value > 0 or (lower.value == 0 and lower.is_exclusive)):
        conditions.append(_above(lower.value.copy_abs(), or_equal=not lower.is_exclusive))
    if upper:
        conditions.append("~" + _above(upper.value.copy_abs(), or_equal=upper.is_exclusive))
    return rules.terminal(" & ".join(conditions))


def _above(bound: Decimal, *, or_equal: bool) -> str:
    if not bound:
        return regex(".+" if or_equal else "[0.]*[1-9].*")
    mantissa, exponent = _mantissa(bound), bound.adjusted()
    if exponent >= 0:
        larger_exponent = rf"\+?0*(?:{_whole_greater(str(exponent))})"
    else:
        larger_exponent = rf"\+?[0-9]+|-0*(?:{'|'.join(map(str, range(-exponent)))})"
    choices = [
        _greater(bound),
        f"[0-9.]+[eE](?:{larger_exponent})",
        f"(?:{_greater(mantissa)}){_exponent(exponent)}",
    ]
    return regex("|".join([*choices, _equal(bound)] if or_equal else choices))


def _equal(number: Decimal) -> str:
    plain = _plain_equal(number)
    return f"{plain}|{_scientific_equal(number)}" if number else plain


def _plain_equal(number: Decimal) -> str:
    whole, fraction = _digits(number)
    return whole + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?")


def _scientific_equal(number: Decimal) -> str:
    return _plain_equal(_mantissa(number)) + _exponent(number.adjusted())


def _exponent(value: int) -> str:
    sign = "-" if value < 0 else r"\+?" if value else "[+-]?"
    return f"[eE]{sign}0{{0,2}}{abs(value)}"


def _greater(bound: Decimal) -> str:
    """Decimals with no exponent that are greater than `bound`."""
    whole, fraction = _digits(bound)
    choices = [f"(?:{_whole_greater(whole)}){FRACTION}", rf"{whole}\.{fraction}0*[1-9][0-9]*"]
    for index, digit in enumerate(fraction):
        if digit != "9":
            choices.append(rf"{whole}\.{fraction[:index]}[{int(digit) + 1}-9][0-9]*")
    return "|".join(choices)


def _whole_greater(digits: str) -> str:
    """A whole number is greater if it is longer, or greater at the first digit that differs."""
    choices = [f"[1-9][0-9]{{{len(digits)},}}"]
    for index, digit in enumerate(digits):
        if digit != "9":
            rest = len(digits) - index - 1
            choices.append(f"{digits[:index]}[{int(digit) + 1}-9][0-9]{{{rest}}}")
    return "|".join(choices)


def _digits(number: Decimal) -> tuple[str, str]:
    whole, _, fraction = f"{number:f}".partition(".")
    return whole, fraction.rstrip("0")


def _mantissa(number: Decimal) -> Decimal:
    digits = number.as_tuple().digits
    return Decimal((0, digits, 1 - len(digits)))

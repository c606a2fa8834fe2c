"""Numbers as text, with only the digits that their Monte Carlo error supports."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral

import pandas as pd

LN10 = math.log(10)
FINEST = 1e-3  # nobody reads further than this, however small the error
LEAST_ERROR = 1e-4  # a smaller one changes no digit that is shown
PLAIN_EXPONENTS = range(-4, 6)  # other magnitudes are written with an exponent


@dataclass(frozen=True)
class Digits:
    """A rule for writing numbers. With neither field set, the error decides."""

    decimals: int | None = None
    significant: int | None = None

    @classmethod
    def parse(cls, round_to: int | str | None) -> Digits:
        """Read ArviZ's `round_to`: "auto", decimals, significant digits as "2g", or "none"."""
        if isinstance(round_to, Integral):
            return cls(decimals=int(round_to))
        text = "auto" if round_to is None else str(round_to).lower()
        if text == "auto":
            return cls()
        if not re.fullmatch(r"none|[1-9]\d?g", text):
            raise ValueError(
                f"round_to must be 'auto', 'none', a number of decimals or a number of "
                f"significant digits such as '2g', but got {round_to!r}."
            )
        return cls(significant=17 if text == "none" else int(text[:-1]))

    def rounded(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Round the values themselves, if the user chose their digits."""
        if self.significant is None:
            return frame if self.decimals is None else frame.round(self.decimals)
        floats = frame.select_dtypes("float").map(lambda x: float(f"{x:.{self.significant}g}"))
        return frame.assign(**floats)

    def number(self, value: float, mcse: float = math.nan) -> str:
        """Write a value down to the first digit of its error. NaN is blank."""
        if not math.isfinite(value):
            return "" if math.isnan(value) else str(value)
        if self.significant is not None:
            return f"{value:.{self.significant}g}"
        if self.decimals is not None:
            return f"{value:z.{max(self.decimals, 0)}f}"
        error = mcse if math.isfinite(mcse) else abs(value) / 100
        error = max(error, FINEST * min(abs(value), 1))
        if error == 0:
            return "0"
        last = _exponent(error)
        if error < LEAST_ERROR and round(value, -last) == 0:
            return "0"
        first = max(_exponent(abs(value)), last) if value else last
        if first in PLAIN_EXPONENTS:
            return f"{round(value, -last):z.{max(-last, 0)}f}"
        return f"{round(value, -last):z.{min(first - last, 12)}e}"

    def error(self, mcse: float) -> str:
        """Write an error, with one digit unless the user chose otherwise."""
        if self != Digits() or not math.isfinite(mcse):
            return self.number(mcse)
        return f"{float(f'{mcse:.1g}'):g}"

    def column_error(self, mcse: float) -> str:
        """Write the error of a log or a probability, or just that it is too small to matter."""
        if self == Digits() and 0 < mcse < 0.95 * LEAST_ERROR:
            return f"< {LEAST_ERROR:g}"
        return self.error(mcse)

    def log(self, value: float, mcse: float) -> str:
        """Write a log, to the precision of its ratio. An approximate one gets two decimals."""
        return self.number(value, max(mcse, FINEST) if math.isfinite(mcse) else 0.01)

    def ratio(self, log: float, log_mcse: float = math.nan) -> str:
        """Write `exp(log)`, also where that is too small or too large for a float."""
        if not math.isfinite(log):
            return self.number(math.exp(log), 0)
        relative = min(max(log_mcse, FINEST), 1) if math.isfinite(log_mcse) else 0.01
        exponent = math.floor(log / LN10)
        if exponent in PLAIN_EXPONENTS:
            return self.number(math.exp(log), math.exp(log) * relative)
        mantissa = math.exp(log - exponent * LN10)
        text = self.number(mantissa, mantissa * relative)
        if float(text) >= 10:
            text, exponent = text.replace("10", "1", 1), exponent + 1
        return f"{text}e{exponent:+03d}"

    def column_ratio(self, row: Mapping, name: str) -> str:
        """Write a ratio from a table's row, in which `rounded` may have cut its log short."""
        value, log, mcse = row[name], row[f"log_{name}"], row[f"log_{name}_mcse"]
        if self == Digits() or not math.isfinite(log):
            return self.ratio(log, mcse)
        if 0 < value < (math.inf if self.significant else 10**PLAIN_EXPONENTS.stop):
            return self.number(value)
        places = self.significant - 1 - _exponent(abs(log)) if self.significant else self.decimals
        return Digits().ratio(log, max(0.1 ** (places or 0), mcse))

    def bounds(self, low: float, high: float, as_ratio: bool = False) -> str:
        """Write what is known of a withheld log, or of its `exp`, rounded outwards."""
        ends = []
        for log, outwards in ((low, math.floor), (high, math.ceil)):
            if not math.isfinite(log):
                ends.append("")
            elif as_ratio:
                exponent = math.floor(log / LN10)
                mantissa = outwards(math.exp(log - (exponent - 1) * LN10) - 1e-9) / 10
                mantissa = max(mantissa, 1)
                ends.append(Digits().ratio(math.log(mantissa) + exponent * LN10, 0.1))
            else:
                ends.append(f"{outwards(log * 10) / 10:z.1f}")
        if all(ends):
            return " to ".join(ends)
        return f"> {ends[0]}" if ends[0] else f"< {ends[1]}" if ends[1] else ""


def _exponent(positive: float) -> int:
    return math.floor(math.log10(positive) + 1e-9)

"""From what a trial cost to what the rest will. No I/O."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from shoal.runtime.analysis.request import TOKENS_PER_DOLLAR
from shoal.runtime.models.prices import MILLION

Price = dict[str, float] | None


@dataclass(frozen=True)
class Usage:
    input: float = 0
    output: float = 0
    cost: float = 0

    @classmethod
    def of(cls, usage: dict[str, Any]) -> Usage:
        return cls(usage["input_tokens"], usage["output_tokens"], usage["cost"])

    @classmethod
    def at(cls, price: Price, input: float, output: float = 0) -> Usage:
        return cls(input, output, (input * price["input"] + output * price["output"]) / MILLION if price else 0)

    @property
    def tokens(self) -> int:
        return round(self.input + self.output)

    def __add__(self, other: Usage) -> Usage:
        return Usage(self.input + other.input, self.output + other.output, self.cost + other.cost)

    def __sub__(self, other: Usage) -> Usage:
        return self + other * -1

    def __mul__(self, factor: float) -> Usage:
        return Usage(self.input * factor, self.output * factor, self.cost * factor)


VERIFYING = (12_000, 800)
"""The input and output tokens of one verifier, of about three steps. A guess, until verifying has its own trial."""


def project(
    used: Usage, tried: list[int], rest: list[int], found: int, found_in_trial: int, price: Price, verifiers: Price
) -> tuple[int, float | None]:
    """Tokens and dollars. `tried` and `rest` are prompt sizes; the counts of findings are those to be verified."""
    scale = sum(rest) / sum(tried) if tried else 0
    more = used * scale if used.input else Usage.at(price, sum(rest))  # some servers report no usage
    more += Usage.at(price, more.output)  # the reduction reads what was written
    more += Usage.at(verifiers, *VERIFYING) * (found + found_in_trial * scale)
    return more.tokens, more.cost if price else None


def in_dollars(tokens: int, dollars: float | None) -> float:
    return tokens / TOKENS_PER_DOLLAR if dollars is None else dollars

"""Counters and histograms as plain numbers, which are cheap to keep in every process and to send to another."""

from __future__ import annotations

import bisect
import re

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)
"""The upper bounds of every histogram's buckets, in seconds. One more bucket holds anything longer."""
SUM = "sum"
MAX_MODELS = 100
OTHER = "other"
_MODEL_NAME = re.compile(r"[\w./:@+-]{1,200}", re.ASCII)


class Counts(dict[tuple[str, str, str], float]):
    """Totals that only grow. A key is a metric, the model or operation that it is about, and one more label or ""."""

    def add(self, metric: str, subject: str, label: str = "", amount: float = 1) -> None:
        key = (metric, subject, label)
        self[key] = self.get(key, 0) + amount

    def observe(self, metric: str, subject: str, seconds: float) -> None:
        """Add a duration to a histogram. Its last label is the number of a bucket, or SUM."""
        self.add(metric, subject, str(bisect.bisect_left(BUCKETS, seconds)))
        self.add(metric, subject, SUM, max(seconds, 0))


class ModelLabels:
    """Bounds the models that are named in metrics, because a cell can ask for a model by any text."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def label(self, model: str) -> str:
        """Return the model's name, or OTHER if there are too many names or this does not have the form of one."""
        if model not in self._known and len(self._known) < MAX_MODELS and _MODEL_NAME.fullmatch(model):
            self._known.add(model)
        return model if model in self._known else OTHER

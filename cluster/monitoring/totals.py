"""Add up the running totals of agents and supervisors, which come and go, into counters that only grow."""

from __future__ import annotations

from shoal.runtime.base.metrics import Counts, ModelLabels


class Totals:
    def __init__(self) -> None:
        self.counts = Counts()
        self._models = ModelLabels()
        self._seen: dict[int, Counts] = {}
        """The part of each epoch's totals that has been added already."""

    def update(self, reported: dict[int, Counts], epochs: set[int]) -> None:
        """Add what is new in the reported totals, and forget the epochs that are not in `epochs`."""
        for epoch, counts in reported.items():
            seen = self._seen.setdefault(epoch, Counts())
            for key, amount in counts.items():
                if (increase := amount - seen.get(key, 0)) >= 0:  # a delayed report has lower totals
                    seen[key] = amount
                    metric, subject, label = key
                    subject = self._models.label(subject) if metric.startswith("model_") else subject
                    self.counts.add(metric, subject, label, increase)
        for epoch in self._seen.keys() - epochs:
            del self._seen[epoch]

"""Calibrate the probabilities of a tagger or a parser on held-out sentences."""

from typing import cast

from sklearn_constrained._core.feature import Feature, Fit
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._tasks.parser.head import TreeHead
from sklearn_constrained._tasks.tagger.head import TagsHead

# More sentences than these would only make it take longer.
_MOST_SCORED = 400


class Temperatures(Feature):
    def held_out_share(self, n_rows: int, *, has_validation: bool) -> float:
        if has_validation or n_rows < 50:
            return 0
        return min(max(n_rows / 10, 10), 200) / n_rows

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        held = fit.data.validation or fit.data.held_out
        if held is None or not is_last:
            return {}
        head = cast(TagsHead | TreeHead, net.head)
        return head.temperatures(list(net.scored(held.at_most(_MOST_SCORED))))


class ArcTemperature(Temperatures):
    def held_out_share(self, n_rows: int, *, has_validation: bool) -> float:
        # Every word has an arc, so a treebank can spare fewer sentences than spans need.
        most = max(50, n_rows / 50) / n_rows
        return min(super().held_out_share(n_rows, has_validation=has_validation), most)

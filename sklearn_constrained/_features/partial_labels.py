"""Rules as partial labels: on a row with unknown labels, they say which outputs are possible.

The loss is `log Z - log Z(allowed)`, so it does not matter how a rule was written.
"""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sklearn_constrained._core.feature import Feature, Fit
from sklearn_constrained._core.head import Found
from sklearn_constrained._core.parameters import Params
from sklearn_constrained._core.rules.probing import reading_other_rows
from sklearn_constrained._core.rules.protocol import BoundRule
from sklearn_constrained._core.settings import is_adaptive, unless_given
from sklearn_constrained._core.training.forward_pass import ForwardPass, Term
from sklearn_constrained._core.training.net import PrimalDualNet
from sklearn_constrained._data.batches import Batch, Samples
from sklearn_constrained._tasks.classifier.head import ClassHead
from sklearn_constrained._tasks.classifier.listing import (
    MOST_OUTPUTS,
    all_codes,
    obeying,
)
from sklearn_constrained._utils.arrays import like

_FEWEST_STEPS = 2000
_FEWEST_PASSES = 10
_PROBED_ROWS = 32


class PartialLabels(Feature):
    """Adds that loss, unless one output obeys the rules in all rows.

    Such an output would minimise the loss, and the network would learn to give it always.
    """

    params: Params
    finds = "partial_labels"
    may_replace_labels = True
    term: Term | None = None

    def applies(self) -> bool:
        params = self.params
        return bool(self.rules) and is_adaptive(params) and not params.rescaling

    def prepare(self, fit: Fit) -> Fit:
        data = fit.data
        head = cast(ClassHead, fit.head)
        pools = [
            x for x in (data.partly_labelled, *data.without_targets) if len(x.rows)
        ]
        codes = all_codes(head) if pools else None
        rules = [] if codes is None else _on_single_rows(fit, pools[0], codes)
        # One batch of `partial_fit` may well have an output that suits all of its rows.
        is_settled = (fit.earlier or {}).get("partial_labels", False)
        masks = _allowed(rules, head, pools, fit.device, is_settled) if rules else None
        if masks is None:
            _refuse_no_labels(fit)
            return fit
        for pool, mask in zip(pools, masks, strict=True):
            is_of_X = pool.columns is data.labelled.columns
            _refuse_empty(pool.rows[~mask.any(1)], "X" if is_of_X else "X_unlabeled")
        self.term = AllowedOutputs(head, pools, masks)

        n_rows = sum(map(len, masks))
        n_steps = max(_FEWEST_STEPS, _FEWEST_PASSES * n_rows / data.batch_size.count)
        n_epochs = unless_given(self.params.max_epochs, data.epochs_for(n_steps, 1))
        settings = replace(
            fit.settings, max_epochs=1 if fit.is_partial else int(n_epochs)
        )
        is_penalized = fit.is_penalized
        if settings.penalize == "unenforced":
            is_penalized = is_penalized & fit.rules.where(lambda x: x not in rules)
        return replace(fit, settings=settings, is_penalized=is_penalized)

    def terms(self, fit: Fit, net: PrimalDualNet) -> list[Term]:
        return [self.term] if self.term else []

    def calibrate(self, fit: Fit, net: PrimalDualNet, *, is_last: bool) -> Found:
        return {"partial_labels": True} if self.term else {}

    def outcomes(self) -> dict[str, object]:
        return {"partial_labels": self.term is not None}


class AllowedOutputs:
    """The loss on the rows of some pools, each of which has a mask of (row, output)."""

    # So the history's `train_loss` has it.
    is_task_loss = True

    def __init__(
        self, head: ClassHead, pools: list[Samples], masks: list[np.ndarray]
    ) -> None:
        self.parts = (head.known(cast(np.ndarray, all_codes(head))) == 1).astype(
            np.float32
        )
        # Samples that are cut from one table share its columns, and its numbering of rows.
        self.allowed = {
            (id(pool.columns), row): allowed
            for pool, mask in zip(pools, masks, strict=True)
            for row, allowed in zip(pool.rows.tolist(), mask, strict=True)
        }

    def __call__(self, forward: ForwardPass) -> Tensor:
        head = cast(ClassHead, forward.head)
        batch = forward.batch
        loss = self._loss(head, forward.scores, batch)
        others = batch.unlabelled
        if others is None or others.codes is not None:
            return loss
        return loss + self._loss(head, others.scored_by(forward.module), others)

    def _loss(self, head: ClassHead, scores: Tensor, batch: Batch) -> Tensor:
        parts = self.parts
        table = id(batch.source.columns)
        none = np.zeros(len(parts), bool)
        allowed = np.stack(
            [self.allowed.get((table, x), none) for x in batch.rows.tolist()]
        )
        if batch.codes is not None:
            known = head.known_of(batch)
            allowed &= (known == 0) @ parts.T + (known == 1) @ (1 - parts.T) == 0
        # A row that is wholly labelled, or whose labels break the rules, adds nothing.
        allowed[~allowed.any(1)] = True
        by_part = head.distribution(head.space, head.logits(scores), batch).scores
        totals = by_part @ like(parts.T, by_part)
        kept = totals.masked_fill(
            torch.from_numpy(~allowed).to(totals.device), -torch.inf
        )
        return batch.total(totals.logsumexp(1) - kept.logsumexp(1)) * batch.share


def _on_single_rows(fit: Fit, samples: Samples, codes: np.ndarray) -> list[BoundRule]:
    """List the strict rules that can judge one output of one row."""
    head = cast(ClassHead, fit.head)
    batch = samples.take(samples.at_most(_PROBED_ROWS).rows, fit.device)
    codes = np.random.default_rng(0).choice(codes, len(batch))
    with_others = reading_other_rows(fit.rules, head, batch, codes)
    return [
        x
        for x in fit.rules.rules
        if x.needs_multiplier and not x.is_aggregate and x.names[0] not in with_others
    ]


@torch.no_grad()
def _allowed(
    rules: list[BoundRule],
    head: ClassHead,
    pools: list[Samples],
    device: torch.device,
    is_settled: bool,
) -> list[np.ndarray] | None:
    """Return a mask of (row, output) for each pool, or None if one output suits all rows."""
    width = len(head.labels) + sum(len(x.names) for x in rules)
    columns = []
    for code in cast(np.ndarray, all_codes(head)):
        obeys = [
            obeying(rules, head, batch, code[None])[:, 0]
            for pool in pools
            for batch in pool.batches(width, device)
        ]
        columns.append(np.concatenate(obeys))
        # Rules that read no column end here, at their first valid output.
        if columns[-1].all() and not is_settled:
            return None
    mask = np.column_stack(columns)
    if mask[mask.any(1)].all(0).any() and not is_settled:
        return None
    return np.split(mask, np.cumsum([len(x.rows) for x in pools])[:-1])


def _refuse_empty(rows: np.ndarray, name: str) -> None:
    if len(rows):
        raise ValueError(
            f"The rules allow no output for {name}[{rows.min()}], whose labels are unknown. "
            f"Check the columns that they read. Rows like it: {len(rows)}."
        )


def _refuse_no_labels(fit: Fit) -> None:
    is_taught = any(x.replaces_labels for x in fit.features)
    if not is_taught and not fit.data.labelled.known_shares().any():
        raise ValueError(
            "No sample has a known label, and the rules cannot stand in for labels. For that, "
            "they must read a column, such that no output obeys them in all rows, and there "
            f"must be at most {MOST_OUTPUTS} possible outputs. For several outputs, "
            "label_names is a dict from each to its classes."
        )

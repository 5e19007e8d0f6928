"""One forward pass, which the summands of the loss share."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.func import functional_call

from sklearn_constrained._core.head import Head
from sklearn_constrained._core.training.randomness import borrowed_generator
from sklearn_constrained._data.batches import Batch


class ForwardPass:
    """The module's scores for a labelled batch, and on demand for its unlabelled one."""

    def __init__(self, module: nn.Module, head: Head, batch: Batch) -> None:
        self.head = head
        self.module = module
        self.batch = batch
        self.scores = batch.scored_by(module)
        self._noisy: dict[int, object] = {}

    def noisy_scores(self, batch: Batch) -> object:
        """Return the scores of a batch with some of its input hidden."""
        if id(batch) not in self._noisy:
            self._noisy[id(batch)] = batch.source.scores_of(
                self.module, batch.source.with_noise(batch.inputs)
            )
        return self._noisy[id(batch)]

    def scored_batches(self, *, allow_noise: bool) -> list[tuple[object, Batch]]:
        """List the labelled batch and any unlabelled one, each after its scores."""
        unlabelled = self.batch.unlabelled
        if unlabelled is None:
            return [(self.scores, self.batch)]
        is_ready = allow_noise and id(unlabelled) in self._noisy
        scores = self._noisy[id(unlabelled)] if is_ready else self._observe(unlabelled)
        return [(self.scores, self.batch), (scores, unlabelled)]

    def _observe(self, batch: Batch) -> object:
        """Score a batch without moving the random state or batch norm's statistics.

        A rule that holds then leaves the fit as it would be without the rule.
        """
        statistics = {
            name: buffer.clone()
            for name, buffer in self.module.named_buffers()
            if name.endswith(("running_mean", "running_var", "num_batches_tracked"))
        }
        with borrowed_generator(batch.device):
            if statistics:
                return batch.scored_by(
                    lambda *x, **named: functional_call(
                        self.module, statistics, x, named
                    )
                )
            return batch.scored_by(self.module)


# Returns a mean over samples or words, or None if this step has nothing to add.
Term = Callable[[ForwardPass], Tensor | None]

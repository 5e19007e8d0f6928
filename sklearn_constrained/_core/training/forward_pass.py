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
        key = id(batch)
        noisy = self._noisy
        if key not in noisy:
            source = batch.source
            noisy[key] = source.scores_of(self.module, source.with_noise(batch.inputs))
        return noisy[key]

    def scored_batches(self, *, allow_noise: bool) -> list[tuple[object, Batch]]:
        """List the labelled batch and any unlabelled one, each after its scores."""
        labelled = self.scores, self.batch
        unlabelled = self.batch.unlabelled
        if unlabelled is None:
            return [labelled]
        scores = self._noisy.get(id(unlabelled)) if allow_noise else None
        if scores is None:
            scores = self._observe(unlabelled)
        return [labelled, (scores, unlabelled)]

    def _observe(self, batch: Batch) -> object:
        """Score a batch without moving the random state or batch norm's statistics.

        A rule that holds then leaves the fit as it would be without the rule.
        """
        module = self.module
        statistics = {
            name: buffer.clone()
            for name, buffer in module.named_buffers()
            if name.endswith(("running_mean", "running_var", "num_batches_tracked"))
        }

        def on_copies(*inputs: object, **named: object) -> object:
            return functional_call(module, statistics, inputs, named)

        vars(on_copies)["training"] = module.training
        with borrowed_generator(batch.device):
            return batch.scored_by(on_copies if statistics else module)


# Returns a mean over samples or words, or None if this step has nothing to add.
Term = Callable[[ForwardPass], Tensor | None]

"""Train on one thread where more would gain nothing.

Threads wait for each other in every operation, which on a busy machine takes many times as
long as a small step itself.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from sklearn_constrained._core.training.randomness import borrowed_generator
from sklearn_constrained._data.batches import Batch
from sklearn_constrained._utils.kernel import in_thread

# In a forward pass. Two threads are 1.2 times as slow as one at 1.7 million, and 1.2 times
# as fast at 6.5 million.
_FEWEST_PRODUCTS = 3_000_000
# A layer that gives so many numbers feeds large operations, such as attention, of any kind.
_LARGE_OUTPUT = 2**17


def threads_for(n_products: int) -> int:
    """Return torch's own number of threads, or 1 for a pass with few multiplications."""
    return torch.get_num_threads() if n_products >= _FEWEST_PRODUCTS else 1


def useful_threads(module: nn.Module, batch: Batch) -> int:
    """Return the threads for training a module on batches like this one."""
    available = torch.get_num_threads()
    if available == 1 or torch.device(batch.device).type != "cpu":
        return available
    n_weights = sum(x.numel() for x in module.parameters())
    if n_weights * batch.size >= _FEWEST_PRODUCTS:
        return available
    return threads_for(_count_products(module, batch))


@torch.no_grad()
def _count_products(module: nn.Module, batch: Batch) -> int:
    """Count the multiplications by weights, which a convolution uses many times a sample."""
    counts = []

    def count(layer: nn.Module, inputs: object, output: object) -> None:
        first = output[0] if isinstance(output, tuple) else output
        if not isinstance(first, Tensor):
            return
        if first.numel() >= _LARGE_OUTPUT:
            counts.append(_FEWEST_PRODUCTS)
        if isinstance(layer, nn.Embedding):
            return
        for weight in layer.parameters(recurse=False):
            if weight.ndim > 1 and first.ndim > 1:
                # A convolution has its outputs on the second axis.
                n_outputs = first.shape[-1 if weight.ndim == 2 else 1]
                counts.append(weight.numel() * first.numel() // n_outputs)

    with ExitStack() as stack, borrowed_generator("cpu"):
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for layer in module.modules():
            if isinstance(layer, torch.jit.ScriptModule):
                # It takes no hooks.
                return _FEWEST_PRODUCTS
            stack.enter_context(layer.register_forward_hook(count))
        batch.scored_by(module.eval())
    return sum(counts)


@contextmanager
def torch_threads(n_threads: int) -> Iterator[None]:
    """Set torch's number of threads for this thread's work, and put it back afterwards."""
    before = torch.get_num_threads()
    if n_threads == before:
        yield
        return
    torch.set_num_threads(n_threads)
    try:
        # That also set the default for threads that have not used torch yet. A call from
        # another thread puts the default back, and leaves the number of this one.
        in_thread(partial(torch.set_num_threads, before)).result()
        yield
    finally:
        torch.set_num_threads(before)

"""Finding the batch sizes that fit in a GPU's memory."""

import contextlib
import gc
import re
from collections.abc import Callable, Iterable, Iterator

import torch

_SIZES = 1, 8, 32, 64, 96
# Dynamo and Inductor raise their own types, which quote the first error. So do Triton, cuBLAS and cuDNN.
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|ALLOC(ATION)?_FAILED|unable to find an engine", re.IGNORECASE)


def is_out_of_memory(error: Exception) -> bool:
    return _OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}") is not None


def sizes_up_to(batch_size: int) -> list[int]:
    """Returns enough batch sizes that no batch is padded by much."""
    return [size for size in _SIZES if size < batch_size] + [batch_size]


def that_fit[T](sizes: Iterable[int], attempt: Callable[[int], T]) -> Iterator[tuple[int, T]]:
    """Yields each batch size whose attempt succeeds, with its result, from the largest down. Raises if none does."""
    any_fits = False
    for size in sorted(sizes, reverse=True):
        try:
            result = attempt(size)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        else:
            any_fits = True
            yield size, result
            continue
        _release()
    if not any_fits:
        raise torch.OutOfMemoryError("The GPU runs out of memory on a single image.")


@contextlib.contextmanager
def half_of_what_is_free(device: torch.device) -> Iterator[None]:
    """Limits the block's memory, so that a batch size which fits in it leaves room for decoding and for a reload."""
    _release()
    free, total = torch.cuda.mem_get_info(device)
    usual = torch.cuda.get_per_process_memory_fraction(device)
    allowed = torch.cuda.memory_reserved(device) + free / 2
    torch.cuda.set_per_process_memory_fraction(min(usual, allowed / total), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(usual, device)


def _release() -> None:
    gc.collect()  # a compiler's error holds its tensors in a cycle
    torch.cuda.empty_cache()

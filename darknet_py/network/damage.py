"""Tell the zeros of a damaged download from those that training and pruning leave."""

import numpy as np

HOLE = 1024  # floats in a disk block, the least that a download loses
HAND_SET = 8  # different biases, at most, in a layer that somebody made constant
FADED = 1e-20  # a variance that has decayed since its filter died


def lost_piece(arrays: list[tuple[str, np.ndarray]]) -> str | None:
    """What is missing from a layer's arrays. Downloaders reserve a file's whole size first, so
    what they fail to fetch stays zero bytes."""
    bits = [(name, values.view(np.int32)) for name, values in arrays]
    if bits and not any(values.any() for _, values in bits):
        return "is all zeros"
    kernels = [values for name, values in bits if name == "weight"]
    if not all(kernel.any() for kernel in kernels) and not _needs_no_kernel(arrays):
        return "has weights that are all zeros"
    if any(_has_hole(kernel.reshape(len(kernel), -1)) for kernel in kernels):
        return "has a long run of zeros that cuts through its filters"
    return None


def _needs_no_kernel(arrays: list[tuple[str, np.ndarray]]) -> bool:
    """Whether the other arrays agree that the layer is a constant."""
    if variances := [values for name, values in arrays if name == "variance"]:
        return all(v.view(np.int32).all() and v.max() < FADED for v in variances)
    return all(len(np.unique(values)) <= HAND_SET for name, values in arrays if name == "bias")


def _has_hole(filters: np.ndarray) -> bool:
    """Pruning empties whole filters, or thins most of them. A hole ends inside a filter that has
    no other zeros, among filters that have none."""
    if filters.size - np.count_nonzero(filters) < HOLE:
        return False
    zero, width = filters == 0, filters.shape[1]
    counts, chance = zero.sum(1), 1 + width // 1000
    thinned = (counts > chance) & (counts < width)
    if not 0 < thinned.sum() <= max(2, (counts <= chance).sum() // 8):
        return False
    runs = np.flatnonzero(np.diff(zero.ravel(), prepend=False, append=False)).reshape(-1, 2)
    for start, end in runs[runs[:, 1] - runs[:, 0] >= HOLE]:
        for row in (start // width, (end - 1) // width):
            inside = min(end, (row + 1) * width) - max(start, row * width)
            if thinned[row] and inside > chance and counts[row] - inside <= chance:
                return True
    return False

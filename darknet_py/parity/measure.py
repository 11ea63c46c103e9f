"""How far one output is from another."""

import numpy as np

TOLERANCE = 1e-4


def errors(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each value's |found - expected| / (|expected| + the RMS of `expected`), flattened."""
    a, b = np.ravel(found).astype(np.float32), np.ravel(expected).astype(np.float32)
    finite = np.isfinite(b)
    rms = np.sqrt(np.mean(np.square(b[finite], dtype=np.float64))) if finite.any() else 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(a - b) / (np.abs(b) + np.float32(rms + 1e-30))
    return np.where(a == b, 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def worst_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(errors(found, expected).max(initial=0)) if found.size == expected.size else np.inf


def agree(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether two engines computed the same function. Rounding may tip a few values over a step,
    as in a class tree or an xnor layer."""
    if found.shape != expected.shape:
        return False
    differ = (errors(found, expected) > 10 * TOLERANCE) & ~np.isnan(expected).ravel()
    return bool(differ.mean() <= 0.001)

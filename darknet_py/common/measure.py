"""How far one output is from another."""

import numpy as np

TOLERANCE = 1e-4
# Runtimes' sigmoids are good to 1e-7 in absolute terms, and on noise all scores are near that.
SCORE_SCALE = 0.01


def errors(found: np.ndarray, expected: np.ndarray, floor: float = 1e-30) -> np.ndarray:
    """Each value's |found - expected| / (|expected| + the RMS of `expected`), flattened."""
    a, b = np.ravel(found).astype(np.float32), np.ravel(expected).astype(np.float32)
    finite = np.isfinite(b)
    rms = np.sqrt(np.mean(np.square(b[finite], dtype=np.float64))) if finite.any() else 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(a - b) / (np.abs(b) + np.float32(max(rms, floor)))
    return np.where(a == b, 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))


def worst_error(found: np.ndarray, expected: np.ndarray, floor: float = 1e-30) -> float:
    if found.size != expected.size:
        return np.inf
    return float(errors(found, expected, floor).max(initial=0))


def jittered(x: np.ndarray) -> np.ndarray:
    """The input, off by about as much as float32 rounding in one layer."""
    noise = np.random.default_rng(0).standard_normal(x.shape, np.float32)
    return np.asarray(x * (1 + 1e-6 * noise))


def agree(found: np.ndarray, expected: np.ndarray, nearby: np.ndarray) -> bool:
    """Whether two engines computed the same function. `nearby` is what `expected` becomes for the
    jittered input: some networks amplify rounding, and it can tip a few values over a step."""
    if found.shape != expected.shape:
        return False

    def spread(other: np.ndarray) -> float:
        known = errors(other, expected, SCORE_SCALE)[~np.isnan(expected).ravel()]
        return float(np.quantile(np.append(known, 0), 0.999, method="higher"))

    return spread(found) <= 10 * max(TOLERANCE, spread(nearby))

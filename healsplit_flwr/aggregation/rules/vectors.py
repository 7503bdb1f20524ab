"""Float64 arithmetic on updates (n, d), a few columns at a time so that no full copy is ever made."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import eigh

_BLOCK_VALUES = 2**20
_LARGEST_VALUE = 1e100


def map_columns(vectors: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply a coordinate-wise reduction from (n, columns) to (columns,)."""
    result = np.empty(vectors.shape[1])
    for columns, block in _blocks(vectors):
        result[columns] = reduce(block)
    return result


def weighted_sum(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return map_columns(vectors, lambda block: weights @ block)


def norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(np.einsum("ij,ij->i", block, block) for _, block in _blocks(vectors)))


def inverse(lengths: np.ndarray) -> np.ndarray:
    """Return 1 / lengths, and 0 for a zero length."""
    return np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)


def cosines(vectors: np.ndarray, lengths: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return each row's cosine with `direction`, given the rows' norms; 0 where either is zero."""
    products = np.zeros(len(vectors))
    for columns, block in _blocks(vectors):
        products += block @ _widen(direction[columns])
    return products * inverse(lengths * norms(direction[None]))


def squared_distances(vectors: np.ndarray) -> np.ndarray:
    """Return (n, n), exactly symmetric, so that mutual nearest neighbors tie."""
    # Near the origin a Gram matrix cancels least. One huge update would drag the mean away from everyone.
    origin = np.argsort(norms(vectors), kind="stable")[(len(vectors) - 1) // 2]
    gram = np.zeros((len(vectors), len(vectors)))
    for _, block in _blocks(vectors):
        block -= block[origin].copy()
        gram += block @ block.T
    squares = np.diag(gram)
    return np.maximum(np.add.outer(squares, squares) - (gram + gram.T), 0)


def principal_scores(distances: np.ndarray, components: int) -> np.ndarray:
    """Return PCA's projection (n, components) from squared distances, by classical scaling."""
    count = len(distances)
    centered = distances - distances.mean(axis=0) - distances.mean(axis=1, keepdims=True) + distances.mean()
    variances, axes = eigh(-centered / 2, driver="evd")
    leading = np.arange(count)[::-1][:components]
    return axes[:, leading] * np.sqrt(np.maximum(variances[leading], 0))


def lowest(scores: np.ndarray, count: int) -> np.ndarray:
    """Mask the `count` lowest scores. Ties go to the lowest index."""
    threshold = np.partition(scores, count - 1)[count - 1]
    mask = scores < threshold
    mask[np.flatnonzero(scores == threshold)[: count - mask.sum()]] = True
    return mask


def _blocks(vectors: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    width = max(1, _BLOCK_VALUES // max(1, len(vectors)))
    for start in range(0, max(1, vectors.shape[1]), width):
        columns = slice(start, start + width)
        yield columns, _widen(vectors[:, columns])


def _widen(values: np.ndarray) -> np.ndarray:
    """Copy as float64, saturating far beyond float32's range so that squares stay finite."""
    if values.dtype == np.float64:
        return np.clip(values, -_LARGEST_VALUE, _LARGEST_VALUE)
    return values.astype(np.float64)

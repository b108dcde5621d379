"""JAX's arrays as those that the diagnosis reads, and back."""

from typing import Any, Mapping

import jax
import numpy as np
from jax.experimental.sparse import BCOO

from tfnan.backends.common.features import Arrays
from tfnan.diagnosis import batches
from tfnan.diagnosis.batches import Feature, Sparse


def dtype_of(value: Any) -> str:
    return str(getattr(value, "dtype", ""))


def to_numpy(value: Any) -> np.ndarray:
    """It may share the array's memory. A float type that numpy lacks becomes float32, which holds it exactly."""
    if is_key(value):
        return np.asarray(jax.random.key_data(value))
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "V" and is_float(array) else array


def is_key(value: Any) -> bool:
    return dtype_of(value).startswith("key<")


def is_float(value: Any) -> bool:
    return isinstance(value, float) or "float" in dtype_of(value)


def placement_of(value: Any) -> Any:
    """None for an array that JAX may put anywhere. To pin it down would compile the step again."""
    return value.sharding if getattr(value, "committed", False) else None


def to_array(array: np.ndarray, dtype: Any, placement: Any = None) -> Any:
    """With memory of its own, which a step may be given to write to."""
    return jax.device_put(np.array(array, dtype), placement)


def is_feature(value: Any) -> bool:
    return isinstance(value, (jax.Array, np.ndarray)) or (isinstance(value, BCOO) and 0 < value.n_sparse == value.ndim)


def values_of(feature: Any) -> Any:
    return feature.data if isinstance(feature, BCOO) else feature


def to_feature(value: Any) -> Feature:
    if not isinstance(value, BCOO):
        return to_numpy(value)
    indices, shape = np.asarray(value.indices, np.int64), np.array(value.shape, np.int64)
    used = (indices < shape).all(axis=1)  # the rest are padding
    return Sparse(to_numpy(value.data)[used], indices[used], shape)


def from_feature(feature: Any, dtype: Any) -> Any:
    if not isinstance(feature, Sparse):
        return to_array(feature, dtype)
    parts = to_array(feature.values, dtype), to_array(feature.indices, np.int32)
    return BCOO(parts, shape=tuple(feature.shape.tolist()))


def stored_array(stored: Mapping[str, np.ndarray], name: str, dtype: str) -> Any:
    """A feature of an incident."""
    return from_feature(batches.from_arrays(dict(stored), name), dtype)


def like(array: Any, other: Any) -> Any:
    """Rows that do not divide among the devices go to each of them."""
    if isinstance(array, Sparse):
        return from_feature(array, other.dtype)
    placement = placement_of(other)
    if isinstance(placement, jax.sharding.NamedSharding) and array.ndim and len(array) % placement.num_devices:
        placement = jax.sharding.NamedSharding(placement.mesh, jax.sharding.PartitionSpec())
    return np.array(array) if isinstance(other, np.ndarray) else to_array(array, other.dtype, placement)


ARRAYS = Arrays(is_feature, dtype_of, to_feature, like)

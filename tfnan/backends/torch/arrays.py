"""Tensors as the arrays that the diagnosis reads, and back."""

from typing import Any, Mapping

import numpy as np
import torch

from tfnan.backends.common.features import Arrays
from tfnan.backends.torch import torch_internals
from tfnan.diagnosis import batches
from tfnan.diagnosis.batches import Feature, Sparse

_IN_NUMPY = ("float16", "float32", "float64", "complex64", "complex128")
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def dtype_of(value: Any) -> str:
    return str(value.dtype).replace("torch.", "")


def local(tensor: Any) -> torch.Tensor:
    """Of a sharded tensor, the part that this process holds."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor


def to_numpy(value: Any) -> np.ndarray:
    """It may share the tensor's memory. A float type that numpy lacks becomes float32, which holds it exactly."""
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    value = local(value)
    tensor = value.detach() if value.layout is torch.strided else value.detach().to_dense()
    if tensor.is_floating_point() and dtype_of(tensor) not in _IN_NUMPY:
        tensor = tensor.cpu().float()
    return tensor.numpy(force=True)


def copy_to_numpy(tensor: torch.Tensor) -> np.ndarray:
    if type(tensor) in _PLAIN and tensor.dtype is torch.float32 and tensor.is_cpu and tensor.layout is torch.strided:
        return tensor.numpy(force=True).copy()
    tensor = local(tensor)
    array = to_numpy(tensor)
    return array.copy() if tensor.is_cpu and array.ctypes.data == _address(tensor) else array


def to_tensor(array: np.ndarray, dtype: Any = None, device: Any = None) -> torch.Tensor:
    """With memory of its own."""
    return torch.from_numpy(np.array(array)).to(device=device, dtype=dtype)


def to_feature(value: Any) -> Feature:
    if not _is_sparse(value):
        return to_numpy(value)
    sparse = value.detach().to_sparse_coo().coalesce()
    return Sparse(to_numpy(sparse.values()), to_numpy(sparse.indices()).T, np.array(sparse.shape, np.int64))


def like(feature: Any, other: Any) -> Any:
    if isinstance(other, np.ndarray):
        return np.array(feature)
    return _from_feature(feature, other.dtype, other.device, other.layout).requires_grad_(other.requires_grad)


def is_feature(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        is_readable = value.layout is torch.strided or _is_sparse(value)
        return is_readable and not value.is_nested and not isinstance(value, torch.nn.Parameter)
    return isinstance(value, np.ndarray)


def bytes_of(feature: Any) -> int:
    if _is_sparse(feature):
        return torch_internals.count_stored(feature) * (feature.element_size() + 8 * feature.ndim)
    return feature.nbytes


def is_float(value: Any) -> bool:
    return value.is_floating_point() if isinstance(value, torch.Tensor) else isinstance(value, (float, np.floating))


def held(value: Any) -> Any:
    """Something that `float()` reads as the mean of `value`, made without waiting for the device."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_cpu and not value.ndim:
        return value.item()
    return value.detach().float().mean() if value.numel() else 0.0


def _address(tensor: torch.Tensor) -> int:
    return tensor.data_ptr() if tensor.layout is torch.strided else 0


def _is_sparse(value: Any) -> bool:
    """With one number at each of its indices."""
    layout = getattr(value, "layout", None)
    is_compressed = layout in (torch.sparse_csr, torch.sparse_csc) and value.ndim == 2
    return (is_compressed or (layout is torch.sparse_coo and value.ndim > 0)) and not value.dense_dim()


def _from_feature(feature: Any, dtype: Any, device: Any, layout: Any) -> torch.Tensor:
    if not isinstance(feature, Sparse):
        return to_tensor(feature, dtype, device)
    parts = to_tensor(feature.indices.T, torch.int64, device), to_tensor(feature.values, dtype, device)
    sparse = torch.sparse_coo_tensor(*parts, feature.shape.tolist(), check_invariants=True)
    return sparse.coalesce().to_sparse(layout=layout)


def _stored_type(value: Any) -> str:
    """Such as `float32`, or `float32 sparse_csr`."""
    return f"{dtype_of(value)} {str(value.layout).replace('torch.', '')}" if _is_sparse(value) else dtype_of(value)


ARRAYS = Arrays(is_feature, _stored_type, to_feature, like)


def stored_tensor(stored: Mapping[str, np.ndarray], device: Any, name: str, dtype: str) -> torch.Tensor:
    """A feature of an incident."""
    dtype, _, layout = dtype.partition(" ")
    feature = batches.from_arrays(dict(stored), name)
    return _from_feature(feature, getattr(torch, dtype), device, getattr(torch, layout or "strided"))

"""A model's weights, and their places in a gossip segment."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .._gossip import Segment
from ..errors import Mismatch


class Weights:
    """The tensors that workers share. A module may replace a buffer, so those are looked up at each use."""

    def __init__(self, optimizer: torch.optim.Optimizer, model: torch.nn.Module | None) -> None:
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        parameters += [] if model is None else model.parameters()
        self.parameters: list[Tensor] = list({id(parameter): parameter for parameter in parameters}.values())
        self._buffers = [] if model is None else list(_saved_buffers(model))

    def all(self) -> list[Tensor]:
        return self.parameters + [getattr(module, name) for module, name in self._buffers]

    def averaged(self) -> list[Tensor]:
        return [tensor for tensor in self.all() if tensor.is_floating_point() or tensor.is_complex()]

    def vector_len(self) -> int:
        return sum(_padded(_real_count(tensor)) for tensor in self.averaged())

    def counters(self) -> list[Tensor]:
        """Those that cannot be averaged, such as a batch norm's number of batches."""
        return [tensor for tensor in self.all() if not (tensor.is_floating_point() or tensor.is_complex())]


def _saved_buffers(model: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, str]]:
    """The others are caches, which may differ between workers even in their shapes."""
    saved = model.state_dict()
    for path in dict(model.named_buffers()):
        if path in saved:
            owner, _, name = path.rpartition(".")
            yield model.get_submodule(owner), name


class Placement:
    """Gives each tensor a slot in a segment's vector. One of the vector's type lives there, and any other is copied."""

    def __init__(self, segment: Segment, tensors: list[Tensor]) -> None:
        self.segment = segment
        self._slots: list[Tensor] = []
        at = 0
        for tensor in tensors:
            count = _real_count(tensor)
            # Taken through DLPack, each slot has a storage of its own, so that saving one does not save them all.
            flat = from_dlpack(segment.vector[at : at + count])
            flat = torch.view_as_complex(flat.view(-1, 2)) if tensor.is_complex() else flat
            self._slots.append(flat.as_strided(tensor.shape, torch.empty_like(tensor, device="meta").stride()))
            at += _padded(count)

    @contextlib.contextmanager
    def holding(self, tensors: list[Tensor]) -> Iterator[None]:
        """Has the vector hold `tensors` for the time of the block, which may change it."""
        copied = []
        with torch.no_grad():
            # Casting or moving the model gives a parameter new memory, and says nothing. A buffer may have taken
            # another's slot, so all are read before any slot is written.
            moved = [
                (tensor, slot, tensor.clone())
                for tensor, slot in zip(tensors, self._slots, strict=True)
                if tensor.data_ptr() != slot.data_ptr() or tensor.shape != slot.shape
            ]
            for tensor, slot, values in moved:
                if tensor.shape != slot.shape:
                    raise Mismatch(f"a weight's shape has changed from {slot.shape} to {tensor.shape}")
                slot.copy_(values)
                if (tensor.dtype, tensor.device) == (slot.dtype, slot.device):
                    tensor.data = slot
                else:
                    copied.append((tensor, slot))
            yield
            for tensor, slot in copied:
                tensor.copy_(slot)


def _real_count(tensor: Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)


def _padded(count: int) -> int:
    """Slots start on whole cache lines, as torch's own tensors do."""
    return count + -count % 16

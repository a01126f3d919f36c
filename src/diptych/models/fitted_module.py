"""The base class of modules that are fitted in closed form or by a convex solver, not by gradient descent."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn


class FittedModule(nn.Module):
    """A module whose buffer shapes depend on the training data.

    Each attribute annotated in the subclass's body is a buffer. It is None until `fit` assigns it or
    `load_state_dict` finds it, and `state_dict` omits it until then. Loaded buffers are float32.
    """

    def __init__(self) -> None:
        super().__init__()
        for name in inspect.get_annotations(type(self)):
            self.register_buffer(name, None)

    @property
    def is_fitted(self) -> bool:
        return any(buffer is not None for buffer in self._buffers.values())

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name in self._buffers:
            if prefix + name in state_dict:
                setattr(self, name, torch.empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

"""A fake GPU. It computes on the CPU, but rejects the operations that mix devices, as a real one does."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA device")
DEVICE = torch.device("cuda")
Tensor = torch.Tensor
_CROSS_DEVICE_FUNCTIONS = {
    Tensor.copy_,
    Tensor.data.__set__,
    torch._has_compatible_shallow_copy_type,
    torch.autograd.grad,
}


def is_on_fake_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_fake_gpu", False)


def list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def mark_device(result, on_gpu):
    for tensor in list_tensors(result):
        tensor.untyped_storage().on_fake_gpu = on_gpu
    return result


class FakeGpu(TorchFunctionMode):
    """Provides a "cuda" device while it is active. `operation_count` counts the operations on that device."""

    operation_count = 0

    def __torch_function__(self, function, _, arguments=(), options=None):
        options = dict(options or {})
        on_gpu = any(map(is_on_fake_gpu, list_tensors((arguments, options))))
        if function == Tensor.device.__get__ and on_gpu:
            return DEVICE
        if function == Tensor.is_cpu.__get__:
            return not on_gpu
        if function in (Tensor.to, Tensor.cpu):
            return self._move_tensor(*arguments, **options, **{"device": "cpu"} if function is Tensor.cpu else {})
        if on_gpu and function in (Tensor.numpy, Tensor.__array__) and not options.get("force"):
            raise TypeError("can't convert a cuda tensor to numpy")
        if options.get("device") is not None:
            on_gpu = torch.device(options["device"]).type == "cuda"
            options["device"] = "cpu"
        elif on_gpu and function not in _CROSS_DEVICE_FUNCTIONS:
            self._reject_mixed_devices(function, arguments, options)
        self.operation_count += int(on_gpu)
        result = function(*arguments, **options)
        return mark_device(result, True) if on_gpu and function is not Tensor.copy_ else result

    @staticmethod
    def _reject_mixed_devices(function, arguments, options):
        """Raise on mixed devices. Scalars and the indices into a GPU tensor may be on the CPU."""
        if function in (Tensor.__getitem__, Tensor.__setitem__):
            arguments = arguments[0], *arguments[2:]
        if any(tensor.ndim and not is_on_fake_gpu(tensor) for tensor in list_tensors((arguments, options))):
            raise RuntimeError(f"{function} found tensors on two devices")

    @staticmethod
    def _move_tensor(tensor, *arguments, **options):
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **options)
        if arguments and isinstance(arguments[0], Tensor):
            on_gpu = is_on_fake_gpu(arguments[0])
        else:
            on_gpu = is_on_fake_gpu(tensor) if device is None else device.type == "cuda"
        copy = on_gpu != is_on_fake_gpu(tensor)
        return mark_device(
            tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format), on_gpu
        )

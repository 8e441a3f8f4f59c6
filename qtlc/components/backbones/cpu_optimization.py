"""Rewrites that speed up a pretrained network's convolutions on one CPU thread. Outputs change only by rounding."""

from contextlib import suppress
from copy import copy

import torch


class _OneDnnConv2d(torch.nn.Conv2d):
    """A convolution that always runs in oneDNN.

    On one thread and small batches, torch dispatches 1 × 1 kernels to its BLAS, which can take twice as long.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_cpu or input.dtype != torch.float32:
            return super().forward(input)
        padding = tuple(map(int, self.padding))
        return torch.mkldnn_convolution(input, self.weight, self.bias, padding, self.stride, self.dilation, self.groups)


def use_onednn(network: torch.nn.Module) -> None:
    """Make the convolutions of `network` run in oneDNN, in place. The weights keep their names and stay trainable."""
    if not torch.backends.mkldnn.is_available():
        return
    for module in network.modules():
        if type(module) is torch.nn.Conv2d and module.padding_mode == "zeros" and not isinstance(module.padding, str):
            module.__class__ = _OneDnnConv2d


def optimize_for_inference(network: torch.nn.Module) -> torch.nn.Module:
    """Return a faster network that cannot be trained. `network` is modified and must not be used afterwards.

    Each batch normalization is folded into the preceding convolution, and convolutions use Winograd's method or oneDNN.
    """
    from torch.fx.experimental.optimization import fuse

    from qtlc.components.backbones.winograd import use_winograd

    _expose_batch_norms(network)
    # Tracing raises many types of error if a network branches on its input. Such a network stays unfused.
    with suppress(Exception):
        network = fuse(network, inplace=True)
    use_winograd(network)
    use_onednn(network)
    for module in network.modules():
        # `network.to(memory_format=...)` would fail on other tensors of four or five dimensions, such as Swin's masks.
        if isinstance(module, torch.nn.Conv2d):
            module.weight.data = module.weight.data.to(memory_format=torch.channels_last)
    return network


def _expose_batch_norms(network: torch.nn.Module) -> None:
    """Split each of timm's combined normalization and activation modules, which `fuse` does not recognize."""
    from timm.layers import BatchNormAct2d

    for name, module in list(network.named_modules()):
        if type(module) is BatchNormAct2d:
            batch_norm = copy(module)
            batch_norm.__class__ = torch.nn.BatchNorm2d
            network.set_submodule(name, torch.nn.Sequential(batch_norm, module.drop, module.act))

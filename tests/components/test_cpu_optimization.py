"""Winograd convolution and the other inference rewrites, against torch's convolution in double precision."""

from copy import deepcopy

import pytest
import timm
import torch

from qtlc.components.backbones.cpu_optimization import optimize_for_inference
from qtlc.components.backbones.winograd import use_winograd


def create_convolutions(**options):
    torch.manual_seed(0)
    convolution = torch.nn.Conv2d(**{"in_channels": 48, "out_channels": 70, "kernel_size": 3, "padding": 1} | options)
    exact = deepcopy(convolution).double()
    use_winograd(convolution)
    return convolution, exact


@pytest.mark.parametrize("bias", [True, False])
@torch.inference_mode()
def test_winograd_matches_torch_for_any_image_size(bias):
    convolution, exact = create_convolutions(bias=bias)
    assert type(convolution) is not torch.nn.Conv2d
    for count, height, width in (1, 1, 1), (2, 4, 4), (3, 7, 10), (1, 2, 13), (3, 45, 37):
        images = torch.randn(count, 48, height, width)
        torch.testing.assert_close(convolution(images).double(), exact(images.double()), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}, {"kernel_size": 5}],
)
@torch.inference_mode()
def test_other_convolutions_keep_their_values(options):
    (convolution, exact) = create_convolutions(**options)
    images = torch.randn(2, 48, 9, 9)
    torch.testing.assert_close(convolution(images), exact(images.double()).float())


@torch.inference_mode()
def test_outputs_do_not_depend_on_the_index_in_the_batch():
    (convolution, _) = create_convolutions()
    images = torch.randn(4, 48, 52, 52)
    order = [3, 0, 2, 1]
    assert torch.equal(convolution(images[order]), convolution(images)[order])


@pytest.mark.parametrize("name", ["resnet10t", "mobilenetv2_035"])
def test_an_optimized_network_matches_timm_and_has_no_batch_norm(name):
    torch.manual_seed(0)
    original = timm.create_model(name, num_classes=0)
    images = torch.rand(2, 3, 70, 90)
    for module in original.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(module.weight, 0.5, 1)
            module.momentum = 1.0
    original(torch.rand(8, 3, 70, 90))  # so that the running statistics are its own
    optimized = optimize_for_inference(deepcopy(original.eval()))
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in optimized.modules())
    with torch.inference_mode():
        assert (optimized(images) - original(images)).abs().max() < 1e-4 * original(images).abs().max()

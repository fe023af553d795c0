"""Mean-only batch normalization of the residual blocks, with the running mean folded into each bias.

Muon's steps shift whole channels until their ReLU is zero everywhere, after which the block no longer learns.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from contactserve_export.networks.compact import ResidualBlock
from contactserve_export.networks.triangle import ConvolutionBlock

_MOMENTUM = 0.1


class ActivationCentering:
    def __init__(self, network: nn.Module) -> None:
        self._layers = {
            name: block.first
            for name, block in network.named_modules()
            if isinstance(block, ResidualBlock | ConvolutionBlock) and block.first.weight.requires_grad
        }
        self.running_means: dict[str, Tensor] = {}
        """By block name, the mean output of its first convolution without the bias, [C]."""
        self._batch_means: dict[str, Tensor] = {}

    @contextmanager
    def install_hooks(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for name, layer in self._layers.items():
                hooks.enter_context(layer.register_forward_hook(partial(self._center_gradient, name)))
            yield

    @torch.no_grad()
    def update_biases(self, rate_factor: float) -> None:
        """Move each running mean towards the last batch's, and subtract the change from the bias."""
        while self._batch_means:
            name, batch_mean = self._batch_means.popitem()
            running_mean = self.running_means.get(name, batch_mean).to(batch_mean.device)
            change = _MOMENTUM * rate_factor * (batch_mean - running_mean)
            self.running_means[name] = running_mean + change
            self._layers[name].get_parameter("bias").sub_(change)

    def _center_gradient(self, name: str, layer: nn.Module, _: object, output: Tensor) -> Tensor:
        """Return `output`, [B, C, L, L], with the gradient that it would have if its batch mean were subtracted."""
        if not layer.training:
            return output
        mean = output.mean((0, 2, 3), dtype=torch.float32) - layer.get_parameter("bias")
        self._batch_means[name] = mean.detach()
        return output - (mean - mean.detach()).to(output.dtype)[:, None, None]

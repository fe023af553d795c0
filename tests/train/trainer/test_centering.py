import torch
from torch import nn

from contactserve_export.bundles.loading import load_networks
from contactserve_export.networks.compact import ResidualBlock
from contactserve_train.datasets.selection import Split
from contactserve_train.trainer.batching import BatchPlan
from contactserve_train.trainer.centering import ActivationCentering
from contactserve_train.trainer.fitting import fit_network
from contactserve_train.trainer.initialization import load_starting_networks, open_starting_bundle
from contactserve_train.trainer.schedule import Schedule


class NoiseTask:
    """The block cannot help to predict the targets, so the gradient favours disabling it."""

    def __init__(self):
        torch.manual_seed(0)
        self.network = ResidualBlock(8, 1).to(memory_format=torch.channels_last)
        self.inputs = 3 + torch.randn(1, 8, 16, 16)

    def plan_epoch(self, chains, schedule, rng):
        return [BatchPlan(16, [None]) for _ in chains]

    def compute_loss(self, plan, rng):
        return (self.network(self.inputs) - self.inputs - torch.randn_like(self.inputs)).square().mean()


def test_muon_does_not_disable_a_residual_block(tmp_path):
    task, schedule = NoiseTask(), Schedule(1, (16,), optimizer="muon", learning_rate=0.02)
    fit_network(task, Split(range(150), range(1)), schedule, 0, tmp_path / "block.pt")
    assert (task.network.first(task.inputs) > 0).float().mean() > 0.1


def test_the_inactive_blocks_of_a_starting_bundle_add_zero_but_receive_gradients():
    torch.manual_seed(0)
    bundle, inputs = open_starting_bundle("esm2-resnet-150M"), torch.randn(1, 64, 8, 8)
    name = bundle.manifest.inactive_blocks[0]
    block, stored_block = (load(bundle).get_submodule(name) for load in (load_starting_networks, load_networks))
    assert not torch.equal(block.first.weight, stored_block.first.weight)
    outputs = block(inputs)
    outputs.sum().backward()
    assert torch.equal(outputs, inputs) and block.second.weight.grad.all()


def test_the_gradients_equal_those_of_subtracting_the_batch_mean():
    torch.manual_seed(0)
    block, inputs, weights = ResidualBlock(4, 1), 2 + torch.randn(2, 4, 5, 5), torch.randn(2, 4, 5, 5)
    parameters = list(block.first.parameters())
    products = nn.functional.conv2d(inputs, block.first.weight, padding=1)
    centered = products - products.mean((0, 2, 3), keepdim=True) + block.first.bias[:, None, None]
    with ActivationCentering(block).install_hooks():
        outputs = block.first(inputs)
    assert torch.equal(outputs, block.first(inputs))
    actual, expected = (torch.autograd.grad((values * weights).sum(), parameters) for values in (outputs, centered))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)

"""Initializes networks from the weights of an existing bundle."""

import logging
from collections.abc import Iterable
from pathlib import Path

from torch import Tensor, nn

from contactserve_client.errors import InputError
from contactserve_export.bundles.bundle import Bundle, open_bundle
from contactserve_export.bundles.loading import load_networks
from contactserve_export.model_resolution import NO_BACKBONE, list_shipped_bundles
from contactserve_export.networks.compact import ResidualBlock

log = logging.getLogger("contactserve")

_MIN_MATCHED_FRACTION = 0.25  # of the tensors; networks of different architectures match in little more than a bias


def open_starting_bundle(name_or_path: str | None) -> Bundle | None:
    """Open the bundle of the shipped recipe with this name, or the bundle at this path."""
    if name_or_path is None:
        return None
    path = Path(name_or_path)
    if path.name == name_or_path:
        method, _, size = name_or_path.rpartition("-")
        path = list_shipped_bundles(name_or_path).get(NO_BACKBONE) or list_shipped_bundles(method).get(size, path)
    if not path.is_file():
        raise InputError(f"start_from {name_or_path!r} is neither a file nor the name of a shipped recipe")
    return open_bundle(path)


def load_starting_networks(bundle: Bundle) -> nn.Module:
    """Return the bundle's networks with its inactive blocks reinitialized: they still add zero, but can learn again."""
    networks = load_networks(bundle)
    for name in getattr(bundle.manifest, "inactive_blocks", ()):
        block = networks.get_submodule(name)
        assert isinstance(block, ResidualBlock)
        block.first.reset_parameters()
        nn.init.zeros_(block.second.weight)
    return networks


def copy_matching_tensors(source: nn.Module, target: nn.Module) -> None:
    """Copy the tensors of `source` that have the same name and shape in `target`."""
    target.load_state_dict(_find_matching_tensors(source, target), strict=False)


def initialize_from_best_match(sources: Iterable[nn.Module], target: nn.Module, target_name: str) -> bool:
    """Copy into `target` from the first of the `sources` with the most matching tensors.

    Returns False, and copies nothing, if no source matches `_MIN_MATCHED_FRACTION` of the tensors of `target`.
    """
    tensors = max((_find_matching_tensors(source, target) for source in sources), key=len, default={})
    tensor_count = len(target.state_dict())
    if len(tensors) < _MIN_MATCHED_FRACTION * tensor_count:
        log.warning("%s: no network in the starting bundle has a matching architecture", target_name)
        return False
    target.load_state_dict(tensors, strict=False)
    log.info("%s: loaded %d of %d tensors from the starting bundle", target_name, len(tensors), tensor_count)
    return True


def build_mismatch_error(bundle: Bundle) -> InputError:
    return InputError(
        f"start_from: no network in {bundle.path} (kind {bundle.manifest.kind!r}) matches the architecture of a "
        "network in the recipe; use the recipe that trained it, which `contactserve models BUNDLE` prints"
    )


def _find_matching_tensors(source: nn.Module, target: nn.Module) -> dict[str, Tensor]:
    shapes = {name: tensor.shape for name, tensor in target.state_dict().items()}
    return {name: tensor for name, tensor in source.state_dict().items() if shapes.get(name) == tensor.shape}

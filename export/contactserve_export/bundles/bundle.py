"""A trained method as one safetensors file: float16 weights, and a manifest that describes them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from contactserve_client.errors import ModelError
from contactserve_client.files import write_atomically
from contactserve_client.prediction.confidence import ConfidenceKind, ConfidenceModel
from contactserve_export.specs import BlendSpec, CoevolutionSpec, EnsembleSpec, Name, Spec

FORMAT_VERSION = 3
"""Format 1 has no `kind` in its metadata, and loads as `sequence`. Format 3 adds optional manifest fields."""


class SequenceManifest(Spec, frozen=True, omit_defaults=True):
    kind: ClassVar[str] = "sequence"
    method: Name
    backbone: str
    backbone_version: str
    ensemble: EnsembleSpec
    int8_default: bool
    """Whether it was trained on int8 features, which makes int8 its default precision."""
    training: dict[str, Any]
    """The training record: the recipe, the data size, the training time and the validation scores."""
    untrained_properties: tuple[str, ...] = ()
    """The per-residue properties for which the training data had no labels. They are not served."""
    confidence: dict[ConfidenceKind, ConfidenceModel] = msgspec.field(default_factory=dict)
    """Fitted on the validation data. The checksum omits it, because it changes no map."""
    inactive_blocks: tuple[str, ...] = ()
    """The residual blocks whose ReLU has been measured to output only zeros. Graphs omit them."""

    def get_identity(self) -> object:
        """Return the settings that affect predictions but not tensor shapes, which the checksum covers."""
        return self.backbone_version, self.ensemble.heads, *self.untrained_properties


class AlignmentManifest(Spec, frozen=True):
    kind: ClassVar[str] = "alignment"
    method: Name
    ensemble: CoevolutionSpec
    training: dict[str, Any]
    confidence: dict[ConfidenceKind, ConfidenceModel] = msgspec.field(default_factory=dict)

    def get_identity(self) -> object:
        return msgspec.json.encode(self.ensemble)


class BlendManifest(Spec, frozen=True):
    kind: ClassVar[str] = "blend"
    method: Name
    backbone: str
    ensemble: BlendSpec
    training: dict[str, Any]
    """Its `parts` maps the sequence method and the alignment method to the model versions that it was fitted for."""
    confidence: dict[ConfidenceKind, ConfidenceModel] = msgspec.field(default_factory=dict)

    def get_identity(self) -> object:
        return msgspec.json.encode(self.ensemble)


Manifest = SequenceManifest | AlignmentManifest | BlendManifest
_MANIFEST_TYPES = {manifest.kind: manifest for manifest in get_args(Manifest)}


@dataclass(frozen=True, slots=True)
class Bundle:
    path: Path
    manifest: Manifest
    checksum: str

    def load_tensors(self) -> dict[str, NDArray[Any]]:
        tensors = load_file(self.path)
        if _compute_checksum(self.manifest, tensors) != self.checksum:
            raise ModelError(f"bundle {self.path} is damaged: its content does not match its checksum")
        return tensors


def open_bundle(path: Path) -> Bundle:
    """Read the manifest without loading the tensors."""
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        if (version := int(metadata["contactserve_format"])) > FORMAT_VERSION:
            raise ModelError(
                f"bundle {path} has format {version}, above {FORMAT_VERSION}; it requires a newer contactserve"
            )
        manifest_type = _MANIFEST_TYPES[metadata.get("kind", SequenceManifest.kind)]
        return Bundle(path, msgspec.json.decode(metadata["manifest"], type=manifest_type), metadata["checksum"])
    except KeyError as error:
        raise ModelError(f"{path} is not a bundle from `contactserve train`") from error
    except (SafetensorError, OSError, ValueError, msgspec.MsgspecError) as error:
        raise ModelError(f"bundle {path} is damaged or unreadable: {error}") from error


def save_bundle(path: Path, manifest: Manifest, tensors: Mapping[str, NDArray[Any]]) -> None:
    stored_tensors = {
        name: array.astype(np.float16 if array.dtype.kind == "f" else array.dtype, order="C")
        for name, array in tensors.items()
    }
    if not all(np.isfinite(array).all() for array in stored_tensors.values()):
        raise ModelError("training diverged: some weights are not finite in float16; lower learning_rate")
    metadata = {
        "contactserve_format": str(FORMAT_VERSION),
        "kind": manifest.kind,
        "manifest": msgspec.json.encode(manifest).decode(),
        "checksum": _compute_checksum(manifest, stored_tensors),
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(stored_tensors, metadata))


def _compute_checksum(manifest: Manifest, tensors: Mapping[str, NDArray[Any]]) -> str:
    checksum = hashlib.sha256(repr(manifest.get_identity()).encode())
    for name in sorted(tensors):
        checksum.update(name.encode() + tensors[name].tobytes())
    return checksum.hexdigest()

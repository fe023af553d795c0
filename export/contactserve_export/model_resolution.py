"""Resolves a method, a backbone and a precision to weights, and to their graph in the cache."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import contactserve_models
from contactserve_client.errors import InputError, ModelError
from contactserve_client.method_registry import AUTO, METHOD_REGISTRY, MethodEntry, WeightsSource, select_auto_method
from contactserve_client.prediction.confidence import serialize_confidence_models
from contactserve_export import graph_versions
from contactserve_export.backbones import WEIGHTS_DATA
from contactserve_export.backbones.backbone_cache import get_or_build_weights_index, get_weights_directory
from contactserve_export.backbones.registry import DEFAULT_BACKBONE, PUBLISHED, Backbone, find_backbone
from contactserve_export.precision import Precision
from contactserve_export.runtime.cache import compute_digest, get_cache_root, get_or_build_file
from contactserve_export.runtime.hardware import choose_precision

if TYPE_CHECKING:
    import onnx

    from contactserve_export.bundles.bundle import BlendManifest, Bundle, SequenceManifest

log = logging.getLogger("contactserve")

MODEL_REPOSITORY = Path(contactserve_models.__file__).parent
NO_BACKBONE = "weights"
"""The file stem of a shipped bundle that has no backbone."""


@dataclass(frozen=True, slots=True)
class SequenceModel:
    """A graph with a backbone. It may also read an alignment's features."""

    method: str
    backbone: Backbone
    precision: Precision
    bundle: Bundle | None
    """None for the backbone's published contact head."""
    parts: tuple[SequenceModel, ...] = ()
    """If the graph reads features, the sequence model that predicts the pairs outside its shorter windows."""
    is_batched: bool = False
    """Whether the networks run on padded batches, as suits a GPU, rather than on one chain at a time."""

    @property
    def version_without_precision(self) -> str:
        checksums = [model.bundle.checksum[:8] for model in (self, *self.parts) if model.bundle]
        return "+".join([f"{self.backbone.name}@{self.backbone.version[:8]}", *checksums])

    @property
    def weights(self) -> str:
        """The model version, as in `650M@08e4846e+1f2e3d4c/int8`: backbone, revision, bundle checksum, precision."""
        return f"{self.version_without_precision}/{self.precision}"

    @property
    def settings(self) -> dict[str, str]:
        """The argument of `ModelInfo.from_settings`."""
        settings = {"backbone": self.backbone.name, "weights": self.weights, "precision": str(self.precision)}
        if self.bundle:
            settings["confidence"] = serialize_confidence_models(self.bundle.manifest.confidence)
        if linker := self.bundle and getattr(self.bundle.manifest.ensemble, "linker", None):
            settings["linker"] = linker
        return settings | ({"fallback": self.parts[0].method} if self.parts else {})

    def get_or_build_graph(self) -> Path:
        def build_graph() -> onnx.ModelProto:
            from contactserve_export.graphs.sequence_graph import build_sequence_graph

            index_path = get_or_build_weights_index(self.backbone, self.precision)
            return build_sequence_graph(index_path, self.bundle, self.weights, self.is_batched)

        directory = get_weights_directory(self.backbone, self.precision)
        inactive_blocks = getattr(self.bundle.manifest, "inactive_blocks", ()) if self.bundle else ()
        version = graph_versions.SEQUENCE_GRAPH_VERSION, self.is_batched, inactive_blocks
        return _get_or_export_graph(self, directory, version, build_graph, [directory / WEIGHTS_DATA])

    def with_precision(self, precision: Precision) -> SequenceModel:
        """The same model in a precision that this machine need not support."""
        return replace(self, precision=precision, parts=tuple(part.with_precision(precision) for part in self.parts))


@dataclass(frozen=True, slots=True)
class MapModel:
    """A graph without a backbone. It reads an alignment's features or, if it has `parts`, their maps."""

    bundle: Bundle
    parts: tuple[Model, ...] = ()

    @property
    def method(self) -> str:
        return self.bundle.manifest.method

    @property
    def weights(self) -> str:
        """The model version: the parts' versions, then the bundle's checksum."""
        return "+".join([*(part.weights for part in self.parts), self.bundle.checksum[:8]])

    @property
    def version_without_precision(self) -> str:
        return "+".join([*(part.version_without_precision for part in self.parts), self.bundle.checksum[:8]])

    @property
    def settings(self) -> dict[str, str]:
        """The argument of `ModelInfo.from_settings`. Clients of version 0.3.0 route their requests by `kind`."""
        return {
            "backbone": self.parts[0].settings["backbone"] if self.parts else "",
            "weights": self.weights,
            "precision": Precision.FP32,
            "kind": self.bundle.manifest.kind,
            "convention": getattr(self.bundle.manifest.ensemble, "convention", "paper"),
            "parts": " ".join(part.method for part in self.parts),
            "confidence": serialize_confidence_models(self.bundle.manifest.confidence),
        }

    def get_or_build_graph(self) -> Path:
        def build_graph() -> onnx.ModelProto:
            from contactserve_export.graphs.map_graph import build_map_graph

            return build_map_graph(self.bundle, self.weights)

        return _get_or_export_graph(self, get_cache_root() / "networks", graph_versions.MAP_GRAPH_VERSION, build_graph)

    def with_precision(self, precision: Precision) -> MapModel:
        return replace(self, parts=tuple(part.with_precision(precision) for part in self.parts))


type Model = SequenceModel | MapModel


def _get_or_export_graph(
    model: Model,
    directory: Path,
    graph_version: object,
    build_graph: Callable[[], onnx.ModelProto],
    data_paths: Sequence[Path] = (),
) -> Path:
    def export_graph(path: Path) -> None:
        log.info("Exporting %s to ONNX, once, into %s", model.method, path.parent)
        path.write_bytes(build_graph().SerializeToString())

    bundle_identity = None
    if model.bundle is not None:
        model.bundle.load_tensors()  # verifies the checksum, so that a cached graph cannot hide a corrupt bundle
        bundle_identity = model.bundle.checksum, model.bundle.manifest.ensemble
    key = compute_digest(graph_version, model.weights, bundle_identity)
    return get_or_build_file(directory / f"{model.method}-{key}.onnx", export_graph, data_paths)


def list_shipped_bundles(method: str) -> dict[str, Path]:
    """The paths of a method's bundles, by backbone name or `NO_BACKBONE`."""
    paths = {stem: MODEL_REPOSITORY / method / f"{stem}.safetensors" for stem in (*PUBLISHED, NO_BACKBONE)}
    return {stem: path for stem, path in paths.items() if path.exists()}


def resolve_model(method: str, backbone: str | None, precision: str, cuda: bool, with_alignment: bool = False) -> Model:
    """`method` is `auto`, the name of a registered method that has a graph, or the path of a bundle."""
    if method != AUTO and method not in METHOD_REGISTRY:
        if not Path(method).is_file():
            raise InputError(f"method {method!r} is not {', '.join((AUTO, *METHOD_REGISTRY))} or the path of a bundle")
        return _resolve_bundle(Path(method), backbone, precision, cuda)
    resolved_backbone = find_backbone(backbone or DEFAULT_BACKBONE)
    entry = _select_auto_entry(resolved_backbone, with_alignment) if method == AUTO else METHOD_REGISTRY[method]
    if entry.weights_source == WeightsSource.BACKBONE_HEAD:
        return SequenceModel(entry.name, resolved_backbone, choose_precision(precision, False, cuda), None)
    if not (path := _find_shipped_bundle(entry.name, resolved_backbone)):
        available = ", ".join(list_shipped_bundles(entry.name)) or "none"
        raise ModelError(f"{method} has no weights for the backbone {resolved_backbone.name}, only for {available}")
    return _resolve_bundle(path, backbone, precision, cuda)


def bundle_needs_alignment(path: Path) -> bool:
    """Reads only the manifest."""
    from contactserve_export.bundles.bundle import SequenceManifest, open_bundle

    manifest = open_bundle(path).manifest
    return not isinstance(manifest, SequenceManifest) or bool(manifest.ensemble.features)


def _find_shipped_bundle(method: str, backbone: Backbone) -> Path | None:
    bundles = list_shipped_bundles(method)
    return bundles.get(backbone.name, bundles.get(NO_BACKBONE))


def _select_auto_entry(backbone: Backbone, with_alignment: bool) -> MethodEntry:
    available = {
        name: entry
        for name, entry in METHOD_REGISTRY.items()
        if entry.weights_source == WeightsSource.BACKBONE_HEAD or _find_shipped_bundle(name, backbone)
    }
    entry = select_auto_method(available, with_alignment)
    assert entry is not None
    return entry


def _resolve_bundle(path: Path, backbone: str | None, precision: str, cuda: bool) -> Model:
    from contactserve_export.bundles.bundle import BlendManifest, SequenceManifest, open_bundle

    bundle = open_bundle(path)
    manifest = bundle.manifest
    if isinstance(manifest, SequenceManifest):
        return _resolve_sequence_bundle(bundle, manifest, backbone or manifest.backbone, precision, cuda)
    if isinstance(manifest, BlendManifest):
        return MapModel(bundle, _resolve_parts(bundle, manifest, backbone or manifest.backbone, precision, cuda))
    return MapModel(bundle)


def _resolve_sequence_bundle(
    bundle: Bundle, manifest: SequenceManifest, backbone_choice: str, precision: str, cuda: bool
) -> SequenceModel:
    backbone = find_backbone(backbone_choice)
    if backbone.version != manifest.backbone_version:
        raise ModelError(
            f"bundle {bundle.path} was trained on the backbone {manifest.backbone} ({manifest.backbone_version[:8]}), "
            f"not on {backbone.name} ({backbone.version[:8]})"
        )
    if manifest.ensemble.adapter:
        from contactserve_export.backbones.adaptation import Adaptation

        adaptation = Adaptation.from_bundle_tensors(manifest.ensemble, bundle.load_tensors())
        backbone = replace(backbone, adaptation=adaptation)
    parts: tuple[SequenceModel, ...] = ()
    if manifest.ensemble.features:
        fallback = resolve_model(AUTO, backbone_choice, precision, cuda)
        assert isinstance(fallback, SequenceModel)
        parts = (fallback,)
    resolved_precision = choose_precision(precision, manifest.int8_default, cuda)
    return SequenceModel(manifest.method, backbone, resolved_precision, bundle, parts, is_batched=cuda)


def _resolve_parts(
    bundle: Bundle, manifest: BlendManifest, backbone_choice: str, precision: str, cuda: bool
) -> tuple[Model, ...]:
    """Resolve the methods that a two-part bundle was fitted on. The backbone must be the one it was fitted with.

    A part's shipped weights can change between releases. The bundle then still loads, with a warning.
    """
    fitted_versions: dict[str, str] = manifest.training.get("parts", {})
    if len(fitted_versions) != 2:
        raise ModelError(f"bundle {bundle.path} does not record the two methods that it was fitted on")
    backbone = find_backbone(backbone_choice)
    sequence_version = next(iter(fitted_versions.values()))
    if f"@{backbone.version[:8]}" not in sequence_version:
        raise ModelError(
            f"bundle {bundle.path} was fitted with the backbone {sequence_version.partition('+')[0]}, "
            f"not with {backbone.name}@{backbone.version[:8]}"
        )
    parts = tuple(resolve_model(method, backbone_choice, precision, cuda) for method in fitted_versions)
    for part, fitted_version in zip(parts, fitted_versions.values(), strict=True):
        if part.version_without_precision not in (fitted_version, fitted_version.rpartition("/")[0]):
            log.warning(
                "Bundle %s was fitted on %s %s, but the installed version is %s. Train it again for full accuracy.",
                *(bundle.path, part.method, fitted_version, part.weights),
            )
    return parts

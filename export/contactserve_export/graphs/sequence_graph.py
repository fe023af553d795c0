"""The whole graph of a method with a backbone: residues in, a map for each member out."""

from pathlib import Path

import numpy as np
import onnx

from contactserve_client.tensor_schema import WEIGHTS_ID, compute_weights_id
from contactserve_export.backbones.encoder import Encoder
from contactserve_export.backbones.weights_index import BackboneWeightsIndex
from contactserve_export.bundles.bundle import Bundle, SequenceManifest
from contactserve_export.graphs.readouts import add_published_head
from contactserve_export.onnx_builder import GraphBuilder


def build_sequence_graph(
    index_path: Path, bundle: Bundle | None, model_version: str, is_batched: bool = False
) -> onnx.ModelProto:
    """Without a `bundle`, the graph ends in the backbone's published contact head. See `add_ensemble` for the flag."""
    encoder = Encoder(GraphBuilder(), BackboneWeightsIndex.load(index_path))
    if bundle is None:
        add_published_head(encoder)
        return _build_model(encoder, model_version)

    # Only these imports need torch.
    from torch import nn

    from contactserve_export.bundles.loading import load_networks
    from contactserve_export.graphs.ensemble_graph import add_ensemble, get_feature_branches
    from contactserve_export.graphs.stem_inputs import set_feature_metadata
    from contactserve_export.networks.ensemble import SequenceEnsemble

    ensemble = load_networks(bundle)
    assert isinstance(ensemble, SequenceEnsemble) and isinstance(bundle.manifest, SequenceManifest)
    for name in bundle.manifest.inactive_blocks:
        ensemble.set_submodule(name, nn.Identity())
    add_ensemble(encoder, ensemble, is_batched)
    model = _build_model(encoder, model_version)
    if ensemble.spec.features:
        set_feature_metadata(model, get_feature_branches(ensemble))
    return model


def _build_model(encoder: Encoder, model_version: str) -> onnx.ModelProto:
    graph = encoder.graph
    weights_ids = graph.Expand(np.int64(compute_weights_id(model_version)), graph.Shape(encoder.lengths))
    graph.add_output(WEIGHTS_ID, weights_ids, np.int64, ["batch", 1])
    return graph.build_model()

"""The shipped bundles: their graphs against torch on fair-esm's attention, and their maps against known facts."""

import msgspec
import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file

from contactserve import ModelError, Predictor
from contactserve_client.tensor_schema import (
    CONTACTS,
    DISTANCES,
    INTERFACE,
    PROPERTIES,
    RESIDUES,
    crop_output,
    encode_residues,
)
from contactserve_export.bundles.bundle import open_bundle, save_bundle
from contactserve_export.bundles.loading import load_networks
from contactserve_export.graphs.tracing import LENGTH, trace_module
from contactserve_export.model_resolution import list_shipped_bundles, resolve_model
from contactserve_export.onnx_builder import GraphBuilder
from contactserve_export.runtime.sessions import open_session
from tests.helpers import ROOT, UBIQUITIN, invoke_cli, make_random_protein

SMALL_BUNDLE = list_shipped_bundles("esm2-resnet")["8M"]
UNADAPTED_BUNDLE = ROOT / "tests/fixtures/releases/format1-sequence.safetensors"
OUTPUTS = [CONTACTS, PROPERTIES, DISTANCES]


def assert_same_outputs(results, references):
    for name, result, reference in zip([*OUTPUTS, INTERFACE][: len(references)], results, references, strict=True):
        np.testing.assert_allclose(result, reference, atol=0.1 if name == PROPERTIES else 1e-3)


def test_the_traced_networks_equal_torch_at_any_length(tmp_path):
    ensemble, graph = load_networks(open_bundle(SMALL_BUNDLE)), GraphBuilder()
    shapes = {
        "tokens": [1, LENGTH],
        "embeddings": [1, LENGTH, ensemble.spec.width],
        "attention": [1, len(ensemble.spec.heads), LENGTH, LENGTH],
    }
    graph.proto = trace_module(ensemble, shapes, {"tokens": np.int64}).graph
    onnx.save(graph.build_model(), tmp_path / "networks.onnx")
    session = open_session(tmp_path / "networks.onnx")
    torch.manual_seed(0)
    for length in (1, 2, 17, 48):
        attention = 0.3 * torch.rand(1, len(ensemble.spec.heads), length, length) ** 3
        embeddings = ensemble.embedding_mean + ensemble.embedding_scale * torch.randn(1, length, ensemble.spec.width)
        inputs = torch.randint(4, 24, (1, length)), embeddings, attention + attention.mT
        with torch.no_grad():
            references = ensemble(*inputs)
        feeds = {declared.name: tensor.numpy() for declared, tensor in zip(session.get_inputs(), inputs, strict=True)}
        assert_same_outputs(session.run(None, feeds), references)


def test_a_padded_batch_equals_torch_on_fair_esms_attention(fair_esm):
    ensemble, sequences = load_networks(open_bundle(UNADAPTED_BUNDLE)), [UBIQUITIN, make_random_protein(131), "M"]
    session = open_session(resolve_model(str(UNADAPTED_BUNDLE), "8M", "fp32", cuda=False).get_or_build_graph())
    batch = session.run(OUTPUTS, {RESIDUES: encode_residues(sequences)})
    for index, sequence in enumerate(sequences):
        tokens = fair_esm.tokenize_sequence(sequence)
        with torch.no_grad():
            outputs = fair_esm.model(tokens, repr_layers=[5], need_head_weights=True)
            maps = outputs["attentions"].flatten(1, 2)[:, list(ensemble.spec.heads), 1:-1, 1:-1]
            embeddings = fair_esm.model.layers[5].self_attn_layer_norm(outputs["representations"][5])[:, 1:-1]
            references = ensemble(tokens[:, 1:-1], embeddings, (maps + maps.mT) ** 0.25)
        results = [
            crop_output(name, values[[index]], len(sequence)) for name, values in zip(OUTPUTS, batch, strict=True)
        ]
        assert_same_outputs(results, references)


def test_a_graph_omits_inactive_blocks_and_gives_the_same_map(tmp_path):
    bundle, path = open_bundle(SMALL_BUNDLE), tmp_path / "pruned.safetensors"
    manifest = msgspec.structs.replace(bundle.manifest, inactive_blocks=("members.compact.coarse.6",))
    save_bundle(path, manifest, bundle.load_tensors())
    graphs = [
        resolve_model(str(method), "8M", "fp32", cuda=False).get_or_build_graph() for method in (path, SMALL_BUNDLE)
    ]
    assert graphs[1].stat().st_size - graphs[0].stat().st_size > 2 * 9 * 64 * 64 * 4  # two float32 convolutions
    inputs = {RESIDUES: encode_residues([UBIQUITIN])}
    np.testing.assert_allclose(*(open_session(graph).run(OUTPUTS[:1], inputs) for graph in graphs), atol=1e-5)


def test_the_default_method_finds_ubiquitins_known_structure():
    result = Predictor(backbone="8M", distances=True).predict(UBIQUITIN)
    assert result.method == "esm2-resnet"
    np.testing.assert_array_equal(result.contacts, result.contacts.T)
    hairpin, distant_pairs = result.contacts[[2, 3, 4], [14, 13, 12]], result.contacts[[9, 19, 34], [54, 74, 62]]
    assert hairpin.min() > 0.5 and distant_pairs.max() < 0.1
    states = "".join("HEC"[state] for state in result.properties["ss3"].argmax(1))
    assert (states[2:6], states[24:32]) == ("EEEE", "HHHHHHHH")
    np.testing.assert_allclose([result.properties[angle][27] for angle in ("phi", "psi")], [-63, -42], atol=12)
    assert result.properties["asa"][25] < 30 < result.properties["asa"][23], "Val26 is buried and Glu24 exposed"
    np.testing.assert_allclose(result.distances.sum(2), 1, atol=5e-3)
    np.testing.assert_allclose(result.distances[..., :4].sum(2), result.contacts, atol=2e-3)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content[:-100], "damaged or unreadable"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b'"contactserve_format":"1"', b'"contactserve_format":"9"'), "newer"),
        (lambda content: content.replace(b'coarse_channels\\":4', b'coarse_channels\\":8'), "other tensors"),
    ],
)
def test_a_damaged_bundle_is_refused_by_name(tmp_path, damage, cause):
    Predictor(UNADAPTED_BUNDLE, precision="fp32").close()  # a graph in the cache must not hide the damage
    (tmp_path / "mine.safetensors").write_bytes(damage(UNADAPTED_BUNDLE.read_bytes()))
    with pytest.raises(ModelError, match=rf"mine\.safetensors.*{cause}"):
        Predictor(tmp_path / "mine.safetensors")


def test_mismatched_weights_are_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match=r"8M\.safetensors was trained on the backbone 8M .* not on 35M"):
        Predictor(SMALL_BUNDLE, backbone="35M")
    with pytest.raises(ModelError, match="spot-lm has no weights for the backbone 8M, only for 650M"):
        Predictor("spot-lm", backbone="8M")
    save_file({"weight": np.ones(1)}, tmp_path / "other.safetensors")
    with pytest.raises(ModelError, match=r"other\.safetensors is not a bundle"):
        Predictor(tmp_path / "other.safetensors")


def test_models_lists_every_installed_bundle():
    listed = {tuple(line.split()[:2]) for line in invoke_cli("models").stdout.splitlines()[1:]}
    paths = ROOT.glob("model_repository/*/*.safetensors")
    expected = {(path.parent.name, path.stem.replace("weights", "-")) for path in paths}
    assert listed == {*expected, ("plm", "-"), *(("esm2", size) for size in ("8M", "35M", "150M", "650M"))}

from dataclasses import replace

import numpy as np
import pytest
import torch

from contactserve import Alignment, InputError, Predictor
from contactserve.testing.structures import make_folded_chain, write_packed
from contactserve_export.bundles.bundle import open_bundle
from contactserve_preprocess.features.feature_sets import PaperFeatures
from contactserve_train.coevolution import training
from contactserve_train.coevolution.feature_cache import CoevolutionFeatureCache
from contactserve_train.datasets.families import subsample_families
from contactserve_train.datasets.loading import TrainingData
from contactserve_train.evaluation.metrics import compute_mean_long_range_precision
from contactserve_train.recipe import read_recipe
from tests.helpers import make_random_family, make_random_protein, write_family
from tests.train.training_runs import (
    ALIGNMENT_DATA,
    FIXTURES,
    assert_neighbours_are_in_contact,
    make_run,
    read_stacked_recipe,
    remove_labels,
    train_bundle,
)

FAMILIES = ALIGNMENT_DATA.load_families(thread_count=1)
BLEND_RECIPE = """
kind = "blend"
backbone = "8M"
subsampled_share = 0
ensemble = { member_count = 2, channels = 8, blocks = 1 }
schedule = { epochs = 12, crops = [48], batch_size = 2000, learning_rate = 0.02, patience = 12 }
"""


def test_cached_crops_equal_the_served_features(tmp_path):
    family = replace(FAMILIES[3], rows=make_random_family(200, len(FAMILIES[3])))
    cache, window = CoevolutionFeatureCache(make_run(tmp_path / "a")), slice(5, 29)
    cache.compute_missing_features([family])
    (planes, profile), served = cache.load_crop(family, window, ["cov", "pre", "plm"]), PaperFeatures(family.rows)
    for name, values in planes.items():
        expected, off_diagonal = getattr(served, name)[:, window, window], ~torch.eye(24, dtype=torch.bool)
        assert (values - expected)[:, off_diagonal].norm() < 0.03 * expected[:, off_diagonal].norm()
    np.testing.assert_allclose(profile, served.profile[window], rtol=1e-5)


def test_a_subsampled_family_keeps_the_query_and_the_cluster():
    for subsampled, original in zip(subsample_families(FAMILIES, 1.0), FAMILIES, strict=True):
        assert 1 <= len(subsampled.rows) <= len(original.rows) / 2 and subsampled.cluster == original.cluster
        np.testing.assert_array_equal(subsampled.rows[0], original.rows[0])


def test_a_stacked_ensemble_trains_out_of_fold_and_predicts(tmp_path, monkeypatch):
    fit_network, predict_first_stage = training.fit_network, training.AlignmentTrainer._predict_first_stage
    training_clusters, predicted_clusters = {}, []

    def record_training(task, split, schedule, seed, checkpoint_path):
        training_clusters[checkpoint_path.stem] = {family.cluster for family in split.training}
        return fit_network(task, split, schedule, seed, checkpoint_path)

    def record_prediction(trainer, fold, family, window):
        predicted_clusters.append((fold, family.cluster))
        return predict_first_stage(trainer, fold, family, window)

    monkeypatch.setattr(training, "fit_network", record_training)
    monkeypatch.setattr(training.AlignmentTrainer, "_predict_first_stage", record_prediction)
    verdict = train_bundle(tmp_path / "mine", read_stacked_recipe(), ALIGNMENT_DATA)
    assert len(predicted_clusters) > 16 and verdict.chain_count > 1
    assert not any(cluster in training_clusters[f"fold{fold}-plm"] for fold, cluster in predicted_clusters)
    result = Predictor(tmp_path / "mine", threads=1).predict(Alignment("x", FAMILIES[0].rows))
    assert result.method == "mine"
    assert_neighbours_are_in_contact(result, 0.05)

    with pytest.raises(InputError, match="other folds"):
        train_bundle(tmp_path / "b", read_stacked_recipe(start_from=str(tmp_path / "mine"), seed=2), ALIGNMENT_DATA)


def test_an_unstacked_ensemble_can_start_from_a_bundle_with_other_folds(tmp_path):
    path = FIXTURES / "format2-branched.safetensors"
    manifest = open_bundle(path).manifest
    recipe = read_stacked_recipe(epochs=0.1, ensemble=manifest.ensemble, start_from=str(path), seed=2)
    assert train_bundle(tmp_path / "mine", recipe, ALIGNMENT_DATA).baseline == "the starting weights"
    assert open_bundle(tmp_path / "mine").manifest.training["folds"] != manifest.training["folds"]


def test_a_starting_bundle_of_another_architecture_is_rejected(tmp_path):
    recipe = read_stacked_recipe(start_from=str(FIXTURES / "format1-sequence.safetensors"))
    with pytest.raises(InputError, match=r"no network in .* matches"):
        train_bundle(tmp_path / "a", recipe, ALIGNMENT_DATA)


def test_a_stacked_ensemble_requires_secondary_structure_labels(tmp_path):
    data = replace(ALIGNMENT_DATA, structure_paths=[remove_labels(tmp_path / "chains.npz", "ss8")])
    with pytest.raises(InputError, match="no chain has ss8 labels"):
        train_bundle(tmp_path / "a", read_stacked_recipe(), data)


def make_coevolving_family(seed):
    """Return a chain with a random sequence, and alignment rows in which disjoint long-range contacts covary."""
    chain = make_folded_chain(f"c{seed}", make_random_protein(48, seed), seed)
    atoms, coupled_pairs = chain.get_contact_atoms(), []
    for pair in np.argwhere(np.triu(np.linalg.norm(atoms[:, None] - atoms, axis=2) < 8, 24)):
        if not np.isin(pair, coupled_pairs).any():
            coupled_pairs.append(pair)
    return chain, make_random_family(150, 48, seed, coupled_pairs, chain.sequence)


def test_a_trained_blend_recovers_contacts_that_only_its_alignment_part_predicts(tmp_path):
    families = list(map(make_coevolving_family, range(16)))
    for chain, rows in families[:12]:
        write_family(tmp_path / f"{chain.id}.a3m", rows)
    packed_path = write_packed(tmp_path / "chains.npz", [chain for chain, _ in families[:12]])
    (tmp_path / "recipe.toml").write_text(BLEND_RECIPE)
    data = TrainingData([packed_path], alignment_directory=tmp_path)
    assert train_bundle(tmp_path / "blend", read_recipe(str(tmp_path / "recipe.toml")), data).is_improved

    def score_unseen_families(predictor):
        maps = [predictor.predict(Alignment(chain.id, rows)).contacts for chain, rows in families[12:]]
        return compute_mean_long_range_precision(maps, [chain for chain, _ in families[12:]])

    untrained_precision = score_unseen_families(
        Predictor("esm2-resnet", backbone="8M", threads=1)
    )  # an untrained blend's map
    assert score_unseen_families(Predictor(tmp_path / "blend", threads=1)) > untrained_precision + 0.05

    expected_parts = {
        name: Predictor(name, backbone="8M", threads=1).info.weights for name in ("esm2-resnet", "tripletres")
    }
    assert open_bundle(tmp_path / "blend").manifest.training["parts"] == expected_parts

"""Trains a sequence method: backbone features, the per-residue network, each member, calibration, the bundle."""

import logging
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from contactserve_client.errors import InputError
from contactserve_export.backbones.registry import find_backbone
from contactserve_export.bundles.bundle import SequenceManifest
from contactserve_export.bundles.loading import load_networks, save_networks
from contactserve_export.networks.ensemble import SequenceEnsemble
from contactserve_export.runtime.hardware import choose_precision
from contactserve_export.specs import EnsembleSpec, MemberSpec
from contactserve_train.datasets.chains import StructureChain
from contactserve_train.datasets.families import pair_with_alignments
from contactserve_train.datasets.homologs import select_homologs
from contactserve_train.datasets.labels import list_unlabelled_properties
from contactserve_train.datasets.loading import TrainingData
from contactserve_train.datasets.selection import Split, count_clusters, select_chains, split_by_cluster
from contactserve_train.sequence.cached_ensemble import CachedEnsemble
from contactserve_train.sequence.calibration import calibrate_ensemble
from contactserve_train.sequence.feature_cache import BackboneFeatureCache
from contactserve_train.sequence.recipe import SequenceRecipe
from contactserve_train.sequence.tasks import PairTask, ResidueTask
from contactserve_train.trainer.confidence import score_and_fit_confidence
from contactserve_train.trainer.fitting import fit_network
from contactserve_train.trainer.initialization import (
    build_mismatch_error,
    copy_matching_tensors,
    initialize_from_best_match,
    load_starting_networks,
    open_starting_bundle,
)
from contactserve_train.trainer.keys import RunKeys, compute_chains_digest, compute_training_key
from contactserve_train.trainer.migration import LEGACY_VALIDATION_FRACTION, LegacyRelease
from contactserve_train.trainer.runs import TrainingRun, serialize_recipe
from contactserve_train.trainer.verdict import ValidationSet, Verdict, average_by_name

log = logging.getLogger("contactserve")

_STATISTICS_CHAIN_COUNT = 200
_MIN_FROM_SCRATCH_CLUSTER_COUNT = 1000


def train_sequence_method(recipe: SequenceRecipe, data: TrainingData, run: TrainingRun) -> Verdict:
    chains = select_chains(data.load_chains(run.thread_count), recipe.chains_per_cluster, recipe.max_length)
    default_fraction = LEGACY_VALIDATION_FRACTION if run.list_legacy_checkpoints() else None
    split = split_by_cluster(chains, recipe.validation_share or default_fraction, recipe.seed)
    if data.alignment_directory is not None:
        families = pair_with_alignments(split.training, data.alignment_directory)
        split.training.extend(select_homologs(families, recipe.homologs_per_chain))
    return SequenceTrainer(recipe, split, run).train_ensemble()


class SequenceTrainer:
    def __init__(self, recipe: SequenceRecipe, split: Split[StructureChain], run: TrainingRun) -> None:
        self._recipe, self._split, self._run = recipe, split, run
        self._backbone, self._precision = (
            find_backbone(recipe.backbone),
            choose_precision("auto", recipe.int8, run.cuda),
        )
        self._cache = cache = BackboneFeatureCache(run, self._backbone, self._precision, recipe.heads)
        self._starting_bundle = open_starting_bundle(recipe.start_from)
        manifest = self._starting_bundle.manifest if self._starting_bundle else None
        self._fine_tuned_manifest = None  # the starting bundle's, if it was trained on the same backbone
        if isinstance(manifest, SequenceManifest) and manifest.backbone_version == self._backbone.version:
            if manifest.ensemble.adapter or manifest.ensemble.features:
                raise InputError(
                    f"start_from {recipe.start_from!r} has a backbone adapter or reads alignments, which a recipe of "
                    "kind 'sequence' does not support; use the recipe that trained it"
                )
            self._fine_tuned_manifest = manifest
        spec = EnsembleSpec(
            heads=tuple(cache.head_indices),
            last_layer_heads=cache.heads_per_layer,
            width=cache.embedding_width,
            members=tuple(MemberSpec(member.name, member.target, member.network) for member in recipe.members),
        )
        torch.manual_seed(recipe.seed)
        self._ensemble = SequenceEnsemble(spec).to(run.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._model = CachedEnsemble(self._ensemble, cache)

    def train_ensemble(self) -> Verdict:
        recipe, run, (training_chains, validation_chains) = self._recipe, self._run, self._split
        keys = self._compute_keys(compute_training_key, self._cache.key, *map(compute_chains_digest, self._split))
        legacy_keys = (
            list(self._list_legacy_keys()) if run.list_legacy_checkpoints() or run.output_path.exists() else []
        )
        checkpoint_paths = run.prepare_checkpoints(keys, legacy_keys)
        self._load_starting_weights()
        cluster_count = count_clusters(training_chains)
        counts = len(training_chains), cluster_count, len(validation_chains)
        log.info("Training on %d chains of %d clusters; validating on %d", *counts)
        if cluster_count < _MIN_FROM_SCRATCH_CLUSTER_COUNT and not self._fine_tuned_manifest:
            log.warning("With only %d clusters, fine-tune a model of this backbone: see --start-from", cluster_count)
        self._cache.compute_missing_features([chain.sequence for chain in training_chains + validation_chains])
        if not self._fine_tuned_manifest:
            self._fit_embedding_statistics()
        validation_set = ValidationSet(validation_chains)
        starting_precisions = self._score_starting_weights(validation_set)

        untrained_properties, seconds = list_unlabelled_properties(training_chains), {}
        if untrained_properties and self._fine_tuned_manifest and not self._fine_tuned_manifest.untrained_properties:
            names, untrained_properties = ", ".join(untrained_properties), ()
            log.warning("The data has no labels for %s, so the per-residue network keeps its starting weights", names)
        else:
            if untrained_properties:
                log.warning("The data has no labels for %s, so the bundle omits them", ", ".join(untrained_properties))
            task, path = ResidueTask(self._model), checkpoint_paths["residue"]
            seconds["residue"] = fit_network(task, self._split, recipe.residue, recipe.seed, path).seconds
        for number, member in enumerate(recipe.members, 1):
            if member.start_from is not None:
                copy_matching_tensors(self._ensemble.members[member.start_from], self._ensemble.members[member.name])
            pair_task, path = PairTask(self._model, member), checkpoint_paths[member.name]
            progress = fit_network(pair_task, self._split, member.schedule, recipe.seed + number, path)
            seconds[member.name] = progress.seconds

        calibrate_ensemble(self._ensemble, self._model.compute_member_logits, validation_chains)
        map_names = [*self._ensemble.members, "mean of members"]
        precisions, confidence_model = score_and_fit_confidence(validation_set, self._model.predict_maps)
        precisions = precisions.reshape(-1, len(map_names))
        baseline = "the starting weights" if self._starting_bundle else "the untrained starting weights"
        verdict = validation_set.build_verdict(starting_precisions, precisions[:, -1], baseline)
        record = {
            "run": keys.run_key,
            "recipe": serialize_recipe(recipe),
            "chains": len(training_chains),
            "clusters": cluster_count,
            "validation_chains": len(validation_chains),
            "seconds": {name: round(elapsed) for name, elapsed in seconds.items()},
            "validation": {"long_range_precision_at_l": average_by_name(map_names, precisions)},
            "verdict": verdict.to_record(),
        }
        manifest = SequenceManifest(
            method=recipe.method,
            backbone=self._backbone.choice,
            backbone_version=self._backbone.version,
            ensemble=self._ensemble.spec,
            int8_default=self._precision.is_quantized,
            training=record,
            untrained_properties=untrained_properties,
            confidence={"chain": confidence_model},
        )
        save_networks(run.output_path, manifest, self._ensemble)
        return verdict

    def _compute_keys(self, compute_key: Callable[..., str], feature_key: str, *chain_digests: str) -> RunKeys:
        """A member's key includes the key of the member that it starts from."""
        recipe, starting_checksum = self._recipe, self._starting_bundle and self._starting_bundle.checksum
        keys = {"residue": compute_key(feature_key, starting_checksum, recipe.seed, recipe.residue, *chain_digests)}
        for number, member in enumerate(recipe.members, 1):
            keys[member.name] = compute_key(keys[member.start_from or "residue"], number, member)
        return RunKeys(compute_key(keys["residue"], recipe.method, recipe.members), keys)

    def _list_legacy_keys(self) -> Iterator[RunKeys]:
        """Yield this run's keys in each earlier release, for each precision in which it may have computed features."""
        backbone = self._backbone
        name = backbone.name.rpartition("/")[2] if isinstance(backbone.source, str) else "local"
        for release in LegacyRelease:
            chain_digests = list(map(release.compute_chains_digest, self._split))
            for precision in ("int8", "fp16", "fp32") if self._recipe.int8 else ("fp32",):
                key = release.compute_key(f"{name}-{backbone.version[:16]}-{precision}-v1", self._cache.head_indices)
                yield self._compute_keys(release.compute_key, f"features-{key}", *chain_digests)

    def _load_starting_weights(self) -> None:
        """Initialize each member from the starting bundle's member with the same name, or else the most similar one."""
        if self._starting_bundle is None:
            return
        source, loaded_count = load_starting_networks(self._starting_bundle), 0
        if isinstance(source, SequenceEnsemble):
            copy_matching_tensors(source, self._ensemble)
            for name, network in self._ensemble.members.items():
                source_names = sorted(source.members, key=name.__ne__)
                loaded_count += initialize_from_best_match(map(source.members.__getitem__, source_names), network, name)
        if not loaded_count:
            raise build_mismatch_error(self._starting_bundle)

    def _fit_embedding_statistics(self) -> None:
        chains = self._split.training[:: len(self._split.training) // _STATISTICS_CHAIN_COUNT + 1]
        embeddings = torch.cat([self._model.load_embeddings(chain)[0] for chain in chains])
        self._ensemble.set_embedding_statistics(embeddings)

    def _score_starting_weights(self, validation_set: ValidationSet[StructureChain]) -> NDArray[np.float64]:
        """When fine-tuning, score the starting bundle itself, whose members and heads may differ from the recipe's."""
        model = self._model
        if self._starting_bundle and self._fine_tuned_manifest:
            ensemble = load_networks(self._starting_bundle).to(self._run.device)
            assert isinstance(ensemble, SequenceEnsemble)
            cache = BackboneFeatureCache(self._run, self._backbone, self._precision, len(ensemble.spec.heads))
            cache.compute_missing_features([chain.sequence for chain in validation_set.chains])
            model = CachedEnsemble(ensemble, cache)
        return validation_set.score_maps(lambda chain: model.predict_maps(chain)[-1])

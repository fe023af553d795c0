"""Trains an alignment method: features, each fold's networks, and a stacked ensemble's second stage."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from contactserve_client.errors import InputError
from contactserve_client.prediction.confidence import ConfidenceModel
from contactserve_client.progress import track_progress
from contactserve_export.bundles.bundle import AlignmentManifest
from contactserve_export.bundles.loading import save_networks
from contactserve_export.networks.coevolution import CoevolutionEnsemble
from contactserve_export.runtime.cache import compute_digest
from contactserve_preprocess.features import ALGORITHM_VERSION
from contactserve_preprocess.features.feature_sets import PaperFeatures
from contactserve_train.coevolution.feature_cache import CoevolutionFeatureCache
from contactserve_train.coevolution.folds import Folds
from contactserve_train.coevolution.recipe import AlignmentRecipe
from contactserve_train.coevolution.tasks import FeatureTask, MapCombinationTask, SecondaryStructureTask
from contactserve_train.datasets.families import Family, subsample_families
from contactserve_train.datasets.geometry import FloatArray
from contactserve_train.datasets.labels import list_unlabelled_properties
from contactserve_train.datasets.loading import TrainingData
from contactserve_train.datasets.selection import Split, count_clusters, crop_chain, split_by_cluster, split_into_folds
from contactserve_train.trainer.confidence import score_and_fit_confidence
from contactserve_train.trainer.fitting import Task, fit_network
from contactserve_train.trainer.initialization import (
    build_mismatch_error,
    initialize_from_best_match,
    load_starting_networks,
    open_starting_bundle,
)
from contactserve_train.trainer.keys import RunKeys, compute_chains_digest, compute_training_key
from contactserve_train.trainer.migration import LegacyRelease
from contactserve_train.trainer.mixed_precision import enable_mixed_precision
from contactserve_train.trainer.runs import TrainingRun, serialize_recipe
from contactserve_train.trainer.schedule import Schedule
from contactserve_train.trainer.verdict import ValidationSet, Verdict, average_by_name, average_precisions

log = logging.getLogger("contactserve")

_MAX_STACK_LENGTH = 192  # out-of-fold maps are computed for at most this many columns
_SECOND_STAGE_VALIDATION_FRACTION = 0.1


def train_alignment_method(recipe: AlignmentRecipe, data: TrainingData, run: TrainingRun) -> Verdict:
    return AlignmentTrainer(recipe, data.load_families(run.thread_count), run).train_ensemble()


class AlignmentTrainer:
    def __init__(self, recipe: AlignmentRecipe, families: Sequence[Family], run: TrainingRun) -> None:
        self._recipe, self._run = recipe, run
        self._families = [crop_chain(family, recipe.max_length) for family in families]
        folds = split_into_folds(self._families, recipe.ensemble.folds, recipe.seed)
        self._folds_digest = compute_digest(*(sorted(family.sequence for family in fold) for fold in folds))
        self._folds = Folds([fold[: recipe.fold_families] for fold in folds], recipe.subsampled_share)
        self._validation_folds = [fold[: recipe.validation_families] for fold in self._folds.originals]
        self._fold_by_family = {family: index for index, fold in enumerate(self._validation_folds) for family in fold}
        self._group_names = ["+".join(features) for features in recipe.ensemble.feature_groups]
        self._starting_bundle = open_starting_bundle(recipe.start_from)
        self._cache = CoevolutionFeatureCache(run)
        torch.manual_seed(recipe.seed)
        ensemble = CoevolutionEnsemble(recipe.ensemble)
        self._ensemble = ensemble.to(run.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self._seconds = defaultdict[str, float](float)
        self._load_starting_weights()
        portable_recipe = msgspec.convert(serialize_recipe(recipe), AlignmentRecipe)
        self._keys = self._compute_keys(partial(compute_training_key, ALGORITHM_VERSION), portable_recipe)
        legacy_keys = self._compute_keys(LegacyRelease.V0_3.compute_key, recipe)
        self._checkpoint_paths = run.prepare_checkpoints(self._keys, [legacy_keys])

    def train_ensemble(self) -> Verdict:
        recipe, originals = self._recipe, self._folds.list_originals()
        if recipe.ensemble.stacked and "ss3" in list_unlabelled_properties(self._families):
            raise InputError(
                "ensemble.stacked trains a secondary-structure network, but no chain has ss8 labels; "
                "pass PDB or mmCIF files, or a packed set with the ss8 array"
            )
        self._cache.compute_missing_features(self._folds.list_augmented())
        validation_set = ValidationSet(list(self._fold_by_family))
        starting_precisions, _ = self._score_first_stage(validation_set)
        for fold, validation_families in enumerate(self._validation_folds):
            split = Split(self._folds.list_complement(fold), validation_families)
            for group, group_name in enumerate(self._group_names):
                task, seed = (
                    FeatureTask(self._ensemble, self._cache, fold, group),
                    fold * len(self._group_names) + group,
                )
                self._fit_network(f"fold{fold}-{group_name}", task, split, recipe.schedule, recipe.seed + seed)

        precisions, confidence_model = self._score_first_stage(validation_set)
        baseline = "the starting weights" if self._starting_bundle else "the untrained starting weights"
        verdict = validation_set.build_verdict(starting_precisions[:, -1], precisions[:, -1], baseline)
        fold_indices = np.array([self._fold_by_family[family] for family in validation_set.chains])
        scores: dict[str, Any] = {
            f"fold {fold}": average_by_name(self._group_names, precisions[fold_indices == fold, :-1])
            for fold in range(recipe.ensemble.folds)
        }
        if recipe.ensemble.stacked:
            second_stage_scores, confidence_model = self._train_second_stage()
            scores |= second_stage_scores
        log.info("Validation: %s", scores)
        record = {
            "run": self._keys.run_key,
            "recipe": serialize_recipe(recipe),
            "folds": self._folds_digest,
            "chains": len(originals),
            "clusters": count_clusters(originals),
            "seconds": {name: round(elapsed) for name, elapsed in self._seconds.items()},
            "validation": scores,
            "verdict": verdict.to_record(),
        }
        manifest = AlignmentManifest(
            method=recipe.method, ensemble=recipe.ensemble, training=record, confidence={"chain": confidence_model}
        )
        save_networks(self._run.output_path, manifest, self._ensemble)
        return verdict

    def _compute_keys(self, compute_key: Callable[..., str], recipe: AlignmentRecipe) -> RunKeys:
        fold_digests = list(map(compute_chains_digest, self._folds.originals + self._folds.subsampled))
        settings = (recipe.seed, recipe.ensemble, recipe.schedule, recipe.validation_families)
        first_stage_key = compute_key(self._starting_bundle and self._starting_bundle.checksum, fold_digests, settings)
        run_key = compute_key(first_stage_key, recipe, compute_chains_digest(self._families))
        names = [f"fold{fold}-{name}" for fold in range(recipe.ensemble.folds) for name in self._group_names]
        return RunKeys(run_key, dict.fromkeys(names, first_stage_key) | {"secondary": run_key, "stack": run_key})

    def _fit_network(self, name: str, task: Task[Family], split: Split[Family], schedule: Schedule, seed: int) -> None:
        progress = fit_network(task, split, schedule, seed, self._checkpoint_paths[name])
        self._seconds[name.rpartition("-")[2]] += progress.seconds

    def _load_starting_weights(self) -> None:
        """Initialize each fold's networks from the same fold of an alignment bundle, or from any bundle's members."""
        if (bundle := self._starting_bundle) is None:
            return
        source = load_starting_networks(bundle)
        has_other_folds = bundle.manifest.training.get("folds") != self._folds_digest
        if isinstance(source, CoevolutionEnsemble) and has_other_folds and self._recipe.ensemble.stacked:
            raise InputError(
                f"start_from: {bundle.path} was trained on other folds, so its maps would not be out of fold; "
                "pass --start-from a bundle trained with the same data and seed, or a sequence method's bundle"
            )
        for fold in range(self._recipe.ensemble.folds):
            path = f"folds.{fold}" if isinstance(source, CoevolutionEnsemble) else "members"
            candidates = dict(source.named_modules()).get(path, nn.Module())
            for group, group_name in enumerate(self._group_names):
                network = self._ensemble.get_network(fold, group)
                if not initialize_from_best_match(candidates.children(), network, f"fold{fold}-{group_name}"):
                    raise build_mismatch_error(bundle)

    @torch.no_grad()
    def _predict_first_stage(self, fold: int, family: Family, window: slice) -> Tensor:
        """Return the maps of the networks that hold out `fold`, [groups, C, C]."""
        planes, profile = self._cache.load_crop(family, window, self._recipe.ensemble.features)
        features = self._ensemble.prepare_features({name: values[None] for name, values in planes.items()})
        with enable_mixed_precision(profile.device):
            return self._ensemble.predict_maps(fold, features, profile[None])[0]

    def _score_first_stage(self, validation_set: ValidationSet[Family]) -> tuple[NDArray[np.float64], ConfidenceModel]:
        """Return the out-of-fold precisions, [families, groups + 1 for their mean], and a fit to the mean."""

        def predict_maps(family: Family) -> FloatArray:
            maps = self._predict_first_stage(self._fold_by_family[family], family, slice(None))
            return torch.cat([maps, maps.mean(0, keepdim=True)]).cpu().numpy()

        precisions, confidence_model = score_and_fit_confidence(validation_set, predict_maps)
        return precisions.reshape(-1, len(self._group_names) + 1), confidence_model

    def _train_second_stage(self) -> tuple[dict[str, float], ConfidenceModel]:
        """Train the secondary-structure network, then the stack on out-of-fold maps. Returns scores and a fit."""
        recipe, ensemble = self._recipe, self._ensemble
        assert recipe.secondary is not None and recipe.stack is not None
        get_profile = cache(lambda family: PaperFeatures(family.rows, self._run.device).profile)
        secondary_task = SecondaryStructureTask(ensemble.secondary, get_profile)
        families = [*self._families, *subsample_families(self._families, recipe.subsampled_share)]
        split = split_by_cluster(families, _SECOND_STAGE_VALIDATION_FRACTION, recipe.seed)
        self._fit_network("secondary", secondary_task, split, recipe.secondary, recipe.seed)
        originals = set(self._families)
        accuracy = secondary_task.compute_accuracy([family for family in split.validation if family in originals])

        inputs: dict[Family, tuple[Tensor, Tensor]] = {}
        rng, window = np.random.default_rng(recipe.seed), slice(_MAX_STACK_LENGTH)
        for fold in range(recipe.ensemble.folds):
            families = self._folds.list_fold(fold)
            indices = rng.permutation(len(families))[: max(recipe.stack_families // recipe.ensemble.folds, 1)]
            for family in track_progress([families[index] for index in indices], "Predicting out of fold"):
                states = ensemble.secondary(get_profile(family)[None])[0, window].detach().softmax(1)
                inputs[family.extract_section(window)] = self._predict_first_stage(fold, family, window).half(), states
        split = split_by_cluster(list(inputs), _SECOND_STAGE_VALIDATION_FRACTION, recipe.seed)
        stack_task = MapCombinationTask(ensemble.stack, inputs)
        self._fit_network("stack", stack_task, split, recipe.stack, recipe.seed)
        validation_set = ValidationSet(split.validation)
        input_precisions = validation_set.score_maps(lambda family: inputs[family][0].mean(0).cpu().numpy())
        precisions, confidence_model = score_and_fit_confidence(validation_set, stack_task.predict_map)
        scores = {
            "secondary structure Q3": round(accuracy, 4),
            "second stage": average_precisions(precisions),
            "mean of its inputs": average_precisions(input_precisions),
        }
        return scores, confidence_model

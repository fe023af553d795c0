"""The training loop for any network: learning-rate schedule, validation, early stopping, checkpoints and resuming."""

import copy
import logging
import math
import pickle
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from contactserve_client.errors import ModelError
from contactserve_client.files import write_atomically
from contactserve_client.progress import track_progress
from contactserve_train.datasets.chains import StructureChain
from contactserve_train.datasets.selection import Split
from contactserve_train.trainer.batching import BatchPlan
from contactserve_train.trainer.centering import ActivationCentering
from contactserve_train.trainer.optimizers import Optimizer
from contactserve_train.trainer.schedule import Schedule

log = logging.getLogger("contactserve")

_CHECKPOINT_INTERVAL_SECONDS = 60
_WARMUP_FRACTION = 0.02
_DECAY_FRACTION = 0.7


class Task[T: StructureChain](Protocol):
    """A network and its loss function on batches of chains."""

    network: nn.Module

    def plan_epoch(self, chains: Sequence[T], schedule: Schedule, rng: np.random.Generator) -> list[BatchPlan[T]]:
        """Return the batches of one pass over `chains`, for training or for validation."""

    def compute_loss(self, plan: BatchPlan[T], rng: np.random.Generator) -> Tensor: ...


@dataclass
class TrainingProgress:
    """Stored in checkpoints under these field names."""

    step: int = 0
    seconds: float = 0.0
    best_loss: float = math.inf
    epochs_since_best: int = 0


def fit_network[T: StructureChain](
    task: Task[T], split: Split[T], schedule: Schedule, seed: int, checkpoint_path: Path
) -> TrainingProgress:
    """Train `task.network`, and leave it with the weights of the epoch with the lowest validation loss.

    Every step has its own random seed, so without `schedule.minutes` a resumed run equals an uninterrupted one.
    """
    network, name = task.network, checkpoint_path.stem
    optimizer, centering = Optimizer(network, schedule), ActivationCentering(network)
    progress, best_state = TrainingProgress(), copy.deepcopy(_get_trainable_state(network))
    steps = _plan_steps(task, split.training, schedule, seed)
    if checkpoint_path.exists():
        checkpoint = _load_checkpoint(checkpoint_path)
        network.load_state_dict(network.state_dict() | checkpoint["network"])
        optimizer.load_state(checkpoint["optimizer"])
        centering.running_means = checkpoint.get("running_means", {})
        progress, best_state = TrainingProgress(**checkpoint["progress"]), checkpoint["best"]
        log.info("%s: resuming at step %d of %d", name, progress.step, len(steps))

    validation_plans = task.plan_epoch(split.validation, schedule, np.random.default_rng(seed))
    last_save_time, max_seconds = time.monotonic(), 60 * (schedule.minutes or math.inf)
    for plan, is_epoch_end in track_progress(steps[progress.step :], f"Training {name}"):
        if progress.epochs_since_best >= schedule.patience or progress.seconds >= max_seconds:
            break
        start_time = time.monotonic()
        rng = np.random.default_rng([seed, 1, progress.step])
        torch.manual_seed(rng.integers(2**62))
        network.train()
        completed_fraction = max((progress.step + 0.5) / len(steps), progress.seconds / max_seconds)
        rate_factor = compute_rate_factor(completed_fraction)
        with centering.install_hooks():
            optimizer.apply_step(task.compute_loss(plan, rng), rate_factor)
        centering.update_biases(rate_factor)
        progress.step += 1
        progress.seconds += time.monotonic() - start_time
        if should_validate := is_epoch_end or progress.seconds >= max_seconds:
            loss = _compute_validation_loss(task, validation_plans, seed)
            log.info("%s: step %d of %d, validation loss %.4f", name, progress.step, len(steps), loss)
            progress.epochs_since_best += 1
            if loss < progress.best_loss:
                progress.best_loss, progress.epochs_since_best = loss, 0
                best_state = copy.deepcopy(_get_trainable_state(network))
        if should_validate or time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS:
            states = {"network": _get_trainable_state(network), "optimizer": optimizer.get_state(), "best": best_state}
            states |= {"running_means": centering.running_means, "progress": asdict(progress)}
            _save_checkpoint(states, checkpoint_path)
            last_save_time = time.monotonic()
    if not math.isfinite(progress.best_loss):
        raise ModelError(f"training {name} diverged at learning_rate={schedule.learning_rate}; lower it in the recipe")
    network.load_state_dict(network.state_dict() | best_state)
    network.eval()
    return progress


def compute_rate_factor(completed_fraction: float) -> float:
    """Return the learning rate's multiplier: a linear warm-up, a constant 1, then a linear decay to 0."""
    return min(completed_fraction / _WARMUP_FRACTION, 1.0, (1 - completed_fraction) / _DECAY_FRACTION)


def _get_trainable_state(network: nn.Module) -> dict[str, Tensor]:
    """Return the state dict without the frozen parameters."""
    frozen_names = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}
    return {name: tensor for name, tensor in network.state_dict().items() if name not in frozen_names}


def _plan_steps[T: StructureChain](
    task: Task[T], chains: Sequence[T], schedule: Schedule, seed: int
) -> list[tuple[BatchPlan[T], bool]]:
    """Return each step's batch, and whether the step is the last of an epoch."""
    steps = []
    for epoch in range(math.ceil(schedule.epochs)):
        plans = task.plan_epoch(chains, schedule, np.random.default_rng([seed, 0, epoch]))
        plans = plans[: math.ceil(len(plans) * (schedule.epochs - epoch))]
        steps += [(plan, plan is plans[-1]) for plan in plans]
    return steps


@torch.no_grad()
def _compute_validation_loss[T: StructureChain](task: Task[T], plans: Sequence[BatchPlan[T]], seed: int) -> float:
    task.network.eval()
    rng = np.random.default_rng(seed)
    losses = [task.compute_loss(plan, rng).item() for plan in plans]
    return float(np.average(losses, weights=[plan.crop_length * len(plan.chains) for plan in plans]))


def _load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise ModelError(f"checkpoint {path} is unreadable; delete it to train that network again") from error


def _save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        torch.save(checkpoint, file)

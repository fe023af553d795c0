"""The recipes of an alignment method and of a blend. Their field names are the keys of the TOML file."""

from typing import Annotated, Literal

from msgspec import Meta

from contactserve_export.specs import BlendSpec, CoevolutionSpec, Count, Name, OptionalCount, Spec
from contactserve_train.trainer.schedule import CropLength, Schedule

Fraction = Annotated[float, Meta(ge=0, le=1)]


class AlignmentRecipe(Spec, frozen=True, kw_only=True):
    kind: Literal["alignment"]
    method: Name
    ensemble: CoevolutionSpec
    schedule: Schedule
    """For each first-stage network."""
    secondary: Schedule | None = None
    """For a stacked ensemble's secondary-structure network."""
    stack: Schedule | None = None
    """For a stacked ensemble's second stage."""
    start_from: str | None = None
    """An alignment method, with the same folds if `ensemble.stacked`, or a sequence method with a compact trunk."""
    seed: OptionalCount = 0
    max_length: CropLength = 400
    subsampled_share: Fraction = 0.3
    """The fraction of families that are also included with a random subset of their rows."""
    fold_families: Count | None = None
    """The maximum number of families in each fold, which limits feature computation for a short schedule."""
    validation_families: Count = 60
    """The number of a fold's held-out families that are used for early stopping and for its score."""
    stack_families: Count = 480
    """The number of families whose out-of-fold maps train the second stage."""

    def __post_init__(self) -> None:
        if self.ensemble.folds < 2:
            raise ValueError(f"ensemble.folds must be at least 2, got {self.ensemble.folds}")
        if self.ensemble.convention != "paper":
            raise ValueError(f"ensemble.convention must be 'paper' for training, got {self.ensemble.convention!r}")
        if self.ensemble.stacked and not (self.secondary and self.stack):
            raise ValueError("ensemble.stacked requires the schedules `secondary` and `stack`")


class BlendRecipe(Spec, frozen=True, kw_only=True):
    kind: Literal["blend"]
    backbone: str
    ensemble: BlendSpec
    schedule: Schedule
    seed: OptionalCount = 0
    max_length: CropLength = 400
    subsampled_share: Fraction = 1.0

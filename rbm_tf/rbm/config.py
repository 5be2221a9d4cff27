"""The hyperparameters of one RBM."""

from dataclasses import dataclass
from typing import Annotated

from rbm_tf.config_schema import stored_as


@dataclass(frozen=True)
class RBMConfig:
    """The architecture, optimization and early stopping of one RBM."""

    kind: str  # of visible units: a key of `UNIT_TYPES`
    hidden_units: int
    learning_rate: float = 0.01
    penalty: float = 1.0  # on squared weights, against the log-likelihood summed over an epoch

    # Inference
    typical_length: float = 50  # the history length at which the hidden units' gain is 1
    shrinkage: float = 2  # a history of this length has half its effect on predicted ratings
    # An event's weight decays to 1 / e after this many later events.
    decay_scales: Annotated[tuple[float, ...], stored_as("spans")] = ()
    tied_gain: float = 1.0  # of the tied weights of a format 1 choice RBM
    recency_gain: float = 0.0  # of its `by_recency` weights
    window: int = 128  # the number of events that condition the sequence RBM
    ridge_penalty: float = 1.0  # of the item-oriented RBM's fold-in
    ridge_step_count: Annotated[int, stored_as("ridge_steps")] = 9  # of conjugate gradients

    # Optimization
    steps_per_epoch: Annotated[int, stored_as("steps")] = 1
    batch_size: float = 1.0  # the mean number of users in a step, over all replicas
    mean_field: bool = True
    persistent: bool = False
    negatives: int = 0  # the number of sampled items that stand in for the catalog
    rowwise: bool = False  # update only the rows of a batch; needs RowwiseAdam
    low_rating_weight: Annotated[float, stored_as("dislike_worth")] = 0.3  # a like has weight 1
    embedding_dim: Annotated[int, stored_as("width")] = 64  # of the sequence RBM's items
    dropout: float = 0.2
    horizon: int = 1  # the sequence RBM's target is one of this many next events
    has_repeats: Annotated[bool, stored_as("repeats")] = False  # of an item within a history
    # If not 0, a batch is `block_count` blocks of this many consecutive events, not whole users.
    block_size: Annotated[int, stored_as("block")] = 0
    block_count: Annotated[int, stored_as("blocks")] = 0

    # Early stopping
    tolerance: float = 0.0  # the relative validation gain below which training stops
    min_epochs: Annotated[int, stored_as("least_epochs")] = 3
    max_epochs: Annotated[int, stored_as("most_epochs")] = 100
    # The length of the refit on every row, relative to the epochs before it.
    refit_fraction: Annotated[float, stored_as("refit_share")] = 0.25

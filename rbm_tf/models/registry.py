"""Every base model type, by name.

The order matters: the first model in use that has a rating distribution supplies the ensemble's.
"""

from rbm_tf.models.als import Als
from rbm_tf.models.base import BaseModel
from rbm_tf.models.baskets import BasketEase, Baskets
from rbm_tf.models.bayesian_mf import BayesianMF
from rbm_tf.models.biases import Biases
from rbm_tf.models.choice_rbm import ChoiceRBM
from rbm_tf.models.content import Content
from rbm_tf.models.ease import Ease
from rbm_tf.models.neighbors import ItemNeighbors
from rbm_tf.models.popularity import Popularity
from rbm_tf.models.rating_rbms import ItemRBM, RatingRBM
from rbm_tf.models.rbm_model import RBMModel
from rbm_tf.models.repeats import Repeats
from rbm_tf.models.sequence_rbm import SequenceRBM
from rbm_tf.models.svd import Svd
from rbm_tf.models.transitions import Transitions

_TYPES: tuple[type[BaseModel], ...] = (
    ChoiceRBM,
    SequenceRBM,
    RatingRBM,
    ItemRBM,
    BayesianMF,
    Ease,
    Svd,
    Als,
    ItemNeighbors,
    Transitions,
    Baskets,
    BasketEase,
    Repeats,
    Content,
    Popularity,
    Biases,
)
BASE_MODEL_TYPES = {model_type.name: model_type for model_type in _TYPES}
RBM_TYPES = {
    model_type.name: model_type for model_type in _TYPES if issubclass(model_type, RBMModel)
}

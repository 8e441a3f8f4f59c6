from .feature_fitting import fit_named_features as fit_named_features
from .fit_steps import fit_head as fit_head
from .fit_steps import train_model as train_model
from .transfer import start_model as start_model
from .transfer import update_layers as update_layers

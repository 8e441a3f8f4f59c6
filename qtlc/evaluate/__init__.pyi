from .evaluation import evaluate_model as evaluate_model
from .inference import Prediction as Prediction
from .inference import compute_circuit_inputs as compute_circuit_inputs
from .inference import predict as predict
from .inference import predict_from_outputs as predict_from_outputs
from .inference import transform_samples as transform_samples

from .api.conversion import to_pennylane as to_pennylane
from .api.conversion import to_pytket as to_pytket
from .api.conversion import to_qiskit as to_qiskit
from .api.conversion import to_source as to_source
from .api.estimators import Classifier as Classifier
from .api.estimators import Regressor as Regressor
from .api.estimators import load_model as load_model
from .api.importing import from_pennylane as from_pennylane
from .api.importing import from_pytket as from_pytket
from .api.importing import from_qasm as from_qasm
from .api.importing import from_qiskit as from_qiskit
from .api.predict import predict as predict
from .api.studies import run as run
from .backends.quantum_layer import QuantumLayer as QuantumLayer
from .data.matrix_product_states import MatrixProductStates as MatrixProductStates
from .diagnostics import SpecError as SpecError
from .diagnostics import UserError as UserError
from .drawing.formats import draw as draw
from .elaborate import load as load
from .elaborate import loads as loads
from .ir.deferral import deferred as deferred
from .ir.devices import Channel as Channel
from .ir.devices import NamedDevice as NamedDevice
from .ir.devices import Simulator as Simulator
from .ir.mitigation import ReadoutCorrection as ReadoutCorrection
from .ir.mitigation import ZeroNoiseExtrapolation as ZeroNoiseExtrapolation

__version__: str

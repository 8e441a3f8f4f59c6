from .sdk_objects import TargetCircuit as TargetCircuit
from .sdk_objects import to_pennylane as to_pennylane
from .sdk_objects import to_pytket as to_pytket
from .sdk_objects import to_qiskit as to_qiskit
from .source import to_source as to_source

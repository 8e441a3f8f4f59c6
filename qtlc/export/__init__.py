"""Exports trained models as source code and circuits that run without qtlc."""

from qtlc.export.deployment import DeployedCircuit, check_deployable, prepare_deployed_circuit
from qtlc.export.standalone_module import generate_standalone_module

__all__ = ["DeployedCircuit", "check_deployable", "generate_standalone_module", "prepare_deployed_circuit"]

"""Static analysis of circuits: properties that hold for every value of the weights and inputs."""

from qtlc.analysis.properties import CircuitProperties, analyze_circuit

__all__ = ["CircuitProperties", "analyze_circuit"]

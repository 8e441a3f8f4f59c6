from .array_circuit import ArrayCircuit as ArrayCircuit
from .array_circuit import PrefixSplit as PrefixSplit
from .array_circuit import needs_torch as needs_torch
from .estimation import CostEstimate as CostEstimate
from .estimation import estimate_circuit_cost as estimate_circuit_cost
from .native_circuit import NativeCircuit as NativeCircuit
from .planning.planner import Truncation as Truncation

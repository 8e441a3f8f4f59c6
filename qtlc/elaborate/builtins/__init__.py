"""The built-in statements and values of QTL, with one module for each subject.

Importing this package registers them in `qtlc.elaborate.registry`. The docstring of each registered function is its
entry in docs/reference.md, so it describes the QTL arguments to the author of a spec.
"""

from qtlc.elaborate.builtins import (
    circuits,
    components,
    data,
    devices,
    encoders,
    expressions,
    files,
    functions,
    gates,
    ground_states,
    hamiltonians,
    models,
    observables,
    patterns,
    reports,
    studies,
)

__all__ = [
    "circuits",
    "components",
    "data",
    "devices",
    "encoders",
    "expressions",
    "files",
    "functions",
    "gates",
    "ground_states",
    "hamiltonians",
    "models",
    "observables",
    "patterns",
    "reports",
    "studies",
]

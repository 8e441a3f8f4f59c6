"""Helpers that elaborate a fragment of a spec."""

from qtlc.elaborate import loads

MODEL_SOURCE = """
model net(k=2) {
  features pca(4)
  layer hidden { dense k }
  layer hidden { dense 2 }
  layer output { head linear }
}
"""


def build_circuit(body, qubit_count=4, observables="Z(0)", preamble=""):
    return loads(f"{preamble}\nmodel m {{\nqubits {qubit_count}\n{body}\nmeasure {observables}\n}}").model("m").circuit


def build_study(body, preamble=MODEL_SOURCE):
    return loads(f"{preamble}\nstudy s {{\n{body}\n}}").study("s")

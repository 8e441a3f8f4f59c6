"""Writes and reads the bundle of a single circuit, without a checkpoint."""

from qtlc.devices import bundle
from qtlc.devices.bundle_results import read_bundle_results
from qtlc.devices.job_file import TrainedCircuit


def create_bundle_model(circuit, weights):
    return bundle.BundleModel([TrainedCircuit(circuit, weights)], checkpoint_key="")


def write_bundle(directory, circuit, weights, inputs, sample_names, device):
    request = bundle.BundleRequest(sample_names, inputs.shape[1:], [bundle.CircuitCallInputs(0, 0, inputs)], {})
    return bundle.write_bundle(directory, create_bundle_model(circuit, weights), request, device)


def read_counts(directory, circuit, weights):
    """Return the sample names, and the outputs with shape (samples, outputs)."""
    results = read_bundle_results(directory, create_bundle_model(circuit, weights))
    return results.sample_names, results.measured_outputs[0][1]

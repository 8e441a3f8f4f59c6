"""Convert a state plan to a rotation plan without a Clifford frame, so that its final state is the true state."""

from qtlc.analysis.bases import create_signed_flip
from qtlc.analysis.clifford_frame import FrameRotation, iterate_rotations
from qtlc.analysis.factors import Factor
from qtlc.engine.planning.rotation_plan import CopyPlan, Outcomes, RotationPlan, RotationStep, WordReadout
from qtlc.engine.planning.state_plan import StatePlan
from qtlc.ir.observables import Observable, PauliWord


def convert_to_rotations(plan: StatePlan) -> RotationPlan:
    """Return the rotation plan that computes the same outputs as `plan`.

    Its state is complex, with the first qubit most significant. With an amplitude encoding, an input row is a full
    state.
    """
    bits = len(plan.qubits) + 1
    bit_by_qubit = {qubit: bits - 1 - index for index, qubit in enumerate(plan.qubits)}

    def convert_factor(factor: Factor) -> list[RotationStep]:
        wire_bits = tuple(bit_by_qubit[wire] for wire in factor.wires)
        is_trained = plan.is_trained(factor[-1])
        return [
            RotationStep(
                FrameRotation(create_signed_flip(wire_bits, word, quarter_turns=-1), scale, slot), is_trained, bits
            )
            for word, scale, slot in iterate_rotations(factor)
        ]

    def convert_observable(observable: Observable) -> WordReadout:
        qubit_bits = tuple(bit_by_qubit[qubit] for qubit in observable.qubits)
        if isinstance(observable, PauliWord):
            return create_signed_flip(qubit_bits, observable.letters)
        return Outcomes(tuple(create_signed_flip((bit,), "Z") for bit in qubit_bits))

    readouts = tuple(map(convert_observable, plan.observables))
    copy_plans = tuple(
        CopyPlan(tuple(step for factor in copy for step in convert_factor(factor)), readouts, bits)
        for copy in plan.copies
    )
    return RotationPlan(copy_plans, 1 << bits if plan.amplitudes else 0, plan.num_outputs if readouts else 1 << bits)

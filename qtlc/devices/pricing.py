"""Each vendor's prices and job limits, and the division of a workload into jobs.

The source of `estimate_circuit_price` and `split_into_jobs` is copied into each bundle's `submit.py`. They may use only
names that the script defines or imports.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict


@dataclass(frozen=True)
class Pricing:
    """One vendor's fixed fees and job limits.

    Attributes:
        unit: The unit of all prices, in the plural.
        job_fee: The fixed price of each job.
        circuit_fee: The fixed price of each circuit in a job.
        max_shots: The most shots of one circuit in a job. Further shots are submitted as repeats of the circuit.
        max_circuits: The most circuits in one job.
        max_executions: The largest product of circuits and shots in one job.
        max_price: The highest price of one job, or None if there is no limit.
        has_integer_limits: Whether the spending limit of a job must be an integer.
    """

    unit: str
    job_fee: float
    circuit_fee: float
    max_shots: int
    max_circuits: int
    max_executions: int
    max_price: float | None = None
    has_integer_limits: bool = False


class PricedJob(TypedDict):
    """One job: its shot count for each circuit, the names of its circuits, and its estimated price."""

    shots: int
    circuits: list[str]
    price: float


# Sources: `max_shots` is from pytket-quantinuum and IBM's back-end configurations. `max_circuits` is from those
# configurations and the guide "Jobs in Nexus". `max_executions` and `max_price` are from IBM's page on job limits.
VENDOR_PRICING = {
    "quantinuum": Pricing(
        "HQCs", job_fee=0, circuit_fee=5, max_shots=10_000, max_circuits=300, max_executions=3_000_000
    ),
    "ibm": Pricing(
        "QPU seconds",
        job_fee=2,
        circuit_fee=0,
        max_shots=100_000,
        max_circuits=300,
        max_executions=10_000_000,
        max_price=3 * 3600,
        has_integer_limits=True,
    ),
}


def estimate_circuit_price(pricing: Pricing, shots: int, shot_price: float) -> float:
    """Return the price of running one circuit for `shots` shots at `shot_price` each."""
    return pricing.circuit_fee + shots * shot_price


def split_into_jobs(
    pricing: Pricing, shot_counts: Mapping[str, int], shot_prices: Mapping[str, float]
) -> list[PricedJob]:
    """Divide circuits into jobs that satisfy the vendor's limits.

    Args:
        pricing: The vendor's fees and limits.
        shot_counts: The number of shots to run, by circuit name.
        shot_prices: The price of one shot, by circuit name.

    Returns:
        The jobs. All circuits in one job have the same shot count.
    """
    # Fill a job to at most half of the price limit, so that its spending cap can exceed its estimate.
    max_price = pricing.max_price / 2 if pricing.max_price else math.inf
    circuits_by_shots = defaultdict(list)
    for circuit, shot_count in shot_counts.items():
        affordable_shots = (max_price - pricing.job_fee) / shot_prices[circuit] if shot_prices[circuit] else math.inf
        max_shots = max(1, int(min(pricing.max_shots, affordable_shots)))
        for remaining_shots in range(shot_count, 0, -max_shots):
            circuits_by_shots[min(remaining_shots, max_shots)].append(circuit)
    jobs: list[PricedJob] = []
    for shots, circuits in circuits_by_shots.items():
        max_circuits = min(pricing.max_circuits, pricing.max_executions // shots)
        job = None
        for circuit in circuits:
            price = estimate_circuit_price(pricing, shots, shot_prices[circuit])
            if job is None or len(job["circuits"]) == max_circuits or job["price"] + price > max_price:
                jobs.append({"shots": shots, "circuits": [], "price": pricing.job_fee})
                job = jobs[-1]
            job["circuits"].append(circuit)
            job["price"] += price
    if pricing.has_integer_limits:
        for job in jobs:
            job["price"] = math.ceil(job["price"])
    return jobs

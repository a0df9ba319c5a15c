"""The gate's result as a run's folder keeps it, for reports and for `baseline`."""

from contextlib import suppress
from pathlib import Path

from scaffoldbench.analysis.gate_result import GateResult
from scaffoldbench.files import write_atomically

STORED = "gate.json"


def stored_gate(folder: Path) -> GateResult | None:
    """What the gate last made of the run in this folder, if it was gated."""
    with suppress(OSError, ValueError):
        return GateResult.model_validate_json((folder / STORED).read_bytes())
    return None


def store_gate(folder: Path, result: GateResult) -> None:
    with suppress(OSError):  # a run in a read-only folder can be gated too
        write_atomically(folder / STORED, result.model_dump_json(indent=2).encode())

"""The samples of the device benchmark, and the targets that they are held to."""

import json
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Verdict:
    figure: str
    value: float
    target: str
    met: bool


class Report:
    """Text is printed line by line, so that a run that is cut short still leaves its figures."""

    def __init__(self, label: str, state_bytes: int, *, as_json: bool) -> None:
        self._heading = {"label": label, "state_bytes": state_bytes}
        self._as_json = as_json
        self._samples: dict[str, dict[str, list[float]]] = defaultdict(dict)
        self._verdicts: list[Verdict] = []
        self._say(f"{label}: {state_bytes / 1e9:.3g} GB in 900 tensors, medians (least-most)")

    def _say(self, line: str) -> None:
        if not self._as_json:
            print(line, flush=True)

    def note(self, what: str, samples: dict[str, list[float]]) -> None:
        """Takes each contender's values, with one for each round."""
        self._samples[what] |= samples
        cells = []
        for who, values in samples.items():
            spread = f" ({min(values):.3g}-{max(values):.3g})" if len(values) > 1 else ""
            cells.append(f"{who} {statistics.median(values):.3g}{spread}")
        self._say(f"\n{what}:  {';  '.join(cells)}")

    def at_most(self, figure: str, values: list[float], limit: float) -> None:
        value = statistics.median(values)
        one = Verdict(figure, value, f"<= {limit:g}", value <= limit)
        self._verdicts.append(one)
        self._say(f"  {figure:74} {value:8.4g}  {one.target:7} {'met' if one.met else 'MISSED'}")

    def ratio_at_most(
        self, figure: str, ours: list[float], theirs: list[float], limit: float
    ) -> None:
        self.at_most(figure, [one / two for one, two in zip(ours, theirs, strict=True)], limit)

    def end(self, failures: list[str]) -> None:
        met = sum(one.met for one in self._verdicts)
        self._say(f"\n{met} of {len(self._verdicts)} targets met ({self._heading['label']})")
        if self._as_json:
            measured = [
                {"what": what, "who": who, "median": statistics.median(values), "samples": values}
                for what, samples in self._samples.items()
                for who, values in samples.items()
            ]
            targets = [asdict(one) for one in self._verdicts]
            results = {"measured": measured, "targets": targets, "failures": failures}
            print(json.dumps(self._heading | results, indent=1))

"""The result of gpu-check, as a file and as a table."""

import json
import time
from pathlib import Path

from gpu_check_bench import Findings

RATES = [f"{who}tokens_per_s" for who in ("", "eager_peer_", "compiled_peer_", "best_peer_")]


class Result:
    def __init__(self, path: Path, identity: Findings, rehearsal: bool) -> None:
        """`identity` names the GPU, its libraries and the kernels."""
        self.path = path
        self.identity: Findings = identity | {"rehearsal": rehearsal}
        self.findings = dict(self.identity)
        self.steps: dict[str, Findings] = {}

    def continue_from(self, path: Path) -> str:
        """Takes over an earlier result if it has the same identity, and says what it did."""
        text = path.read_text()
        try:
            earlier = dict(json.loads(text))
        except (ValueError, TypeError):
            earlier = {}
        differing = [key for key, value in self.identity.items() if earlier.get(key) != value]
        if differing:
            kept = self.path.with_suffix(f".before-{time.strftime('%Y%m%d-%H%M%S')}.json")
            kept.write_text(text)
            return f"Starting afresh: {path} has another {', '.join(differing)}. A copy is {kept}."
        self.steps = earlier["steps"]
        for step in self.steps.values():
            self.findings |= {key: earlier[key] for key in step["findings"]}
        return f"Adding to {path}."

    def forget(self, name: str) -> None:
        """A step that is run again must not leave its old figures."""
        for key in self.steps.pop(name, {}).get("findings", []):
            del self.findings[key]

    def record(self, name: str, step: Findings, findings: Findings) -> None:
        self.steps[name] = step | {"findings": list(findings)}
        self.findings |= findings
        whole = self.findings | self.rates() | {"date": time.strftime("%F"), "steps": self.steps}
        draft = self.path.with_suffix(".new")
        draft.write_text(json.dumps(whole, indent=2) + "\n")
        draft.replace(self.path)

    def rates(self) -> Findings:
        """A rate that was not measured is null, and so is the best peer's unless both were."""
        rates = {key: self.findings.get(key) for key in RATES}
        peers = [rates["eager_peer_tokens_per_s"], rates["compiled_peer_tokens_per_s"]]
        if None not in peers:
            rates["best_peer_tokens_per_s"] = max(rate or 0 for rate in peers)
        return rates

    def table(self) -> str:
        found = self.findings
        lines = [f"{found['card']}, CUDA {found['driver']}, cuBLASLt {found['cublaslt']}"]
        for name, step in self.steps.items():
            lines.append(f"{name:14} {step['outcome']:10} {step['seconds']:4.0f} s")
        lines.append("")
        for key, rate in self.rates().items():
            lines.append(f"{key:27} {'not measured' if rate is None else f'{rate:,}':>12}")
        detours = found.get("flags", []) + [it["fallback"] for it in found.get("fallbacks", [])]
        if detours:
            lines.append(f"tokens_per_s was measured with: {' '.join(detours)}")
        for key, choice in found.items():
            if key.startswith("fastest "):
                lines.append(f"{key}: {choice}")
        if found["rehearsal"]:
            lines.append("This was a rehearsal. No figure above is a GPU's.")
        return "\n".join(lines)

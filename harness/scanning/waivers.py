"""A user's word that a finding is by design."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from harness.base.errors import UsageError, nearest
from harness.scanning.law import ScanFinding
from harness.scanning.laws import LAWS


@dataclass
class Waivers:
    """The reason for each `CHECK`, or `CHECK:MODULE`, in which `*` stands for any text."""

    reasons: Mapping[str, str]
    used: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if not isinstance(self.reasons, Mapping):
            raise UsageError('Give `waive` as a dict of reasons, as in {"causality": "it is a prefix LM"}.')
        ids = [law.id for law in LAWS]
        for key, reason in self.reasons.items():
            if (check := str(key).partition(":")[0]) not in ids:
                raise UsageError(f"There is no check `{check}` to waive. {nearest(check, ids)}")
            if not isinstance(reason, str) or not reason.strip():
                raise UsageError(
                    f"The waiver of `{key}` has no reason. Give one, as in '{key}=why it is right'."
                )

    def split(self, check: str, finding: ScanFinding) -> Iterator[tuple[ScanFinding, str]]:
        """The finding for each reason that covers some of its modules, and with no reason for the rest."""
        reasons = {path: self._reason(check, path) for path in finding.modules}
        for reason in sorted(set(reasons.values())):
            yield replace(finding, modules=tuple(p for p in reasons if reasons[p] == reason)), reason

    def unused(self) -> Sequence[str]:
        return [key for key in self.reasons if key not in self.used]

    def _reason(self, check: str, path: str) -> str:
        for key, reason in self.reasons.items():
            waived, _, pattern = key.partition(":")
            if waived == check and fnmatchcase(path, pattern or "*"):
                self.used.add(key)
                return reason.strip()
        return ""

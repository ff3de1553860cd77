"""Lets a finding quote what a change would save, by replaying it."""

from dataclasses import replace

from memviz.analysis import Analysis
from memviz.analysis.devices import Device
from memviz.findings.finding import Finding
from memviz_collectors.sizes import format_size

_POOL_KINDS = {"oom", "pinned_segments", "stale_cache", "other_stream", "policy", "rounding"}


def quote_savings(analysis: Analysis, device: Device, findings: list[Finding]) -> list[Finding]:
    """The search is the quick one, so on a long trace nothing is quoted; `advise` has no such bound."""
    wanted = [finding.kind in _POOL_KINDS and finding.severity != "info" for finding in findings]
    if not any(wanted):
        return findings
    from memviz.replay import advise  # a healthy run never pays for importing the models

    advice = advise(analysis, device.number, quick=True)

    def quoted(finding: Finding) -> Finding:
        change = next((each for each in advice if finding.kind in ("oom", *each.addresses)), None)
        if change is None:
            return finding
        peak = format_size(change.peak_reserved)
        if device.ooms:
            result = f"no oom up to this point, and a peak of {peak}"
        else:
            result = f"a peak of {peak}, which saves {format_size(change.saving)}"
        return replace(finding, saving=f"{change.change.rstrip('.')}: a replay predicts {result}.")

    return [quoted(finding) if want else finding for finding, want in zip(findings, wanted, strict=True)]

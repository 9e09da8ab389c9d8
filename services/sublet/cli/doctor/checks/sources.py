"""Reports the sources that cannot be read.

It weighs the doctor's own reading against the Pool's condition `DemandKnown`. The doctor's machine may lack
the cluster's names, routes or identity, so where the two disagree, the condition counts for more.
"""

from collections import defaultdict
from collections.abc import Iterator

from sublet.adapters.cluster.kubernetes.http.connection import Json
from sublet.adapters.cluster.kubernetes.read.objects import condition
from sublet.adapters.cluster.kubernetes.watch.reflector import key_of
from sublet.api.policy import Pool
from sublet.cli.doctor.checks.permissions import secret_rule
from sublet.cli.doctor.findings import Finding, Severity, sentence
from sublet.cli.doctor.snapshot import ClusterSnapshot, SourceTrial, subject_of

SOURCE_FIXES = {
    "Unreachable": "Check the address and its TLS, and that the server's NetworkPolicy admits Sublet's pods. "
    "They run in Sublet's namespace, so name a Service as NAME.NAMESPACE.",
    "TimedOut": "Check that no firewall or NetworkPolicy blocks Sublet, and that any query is quick.",
    "AccessDenied": "Correct the credentials in the source's Secret, or let that user read the queue.",
    "NotFound": "Correct the name in the Pool, or create what it names.",
    "Incomplete": "Mend the part of the server that gives no answer.",
    "InvalidAnswer": "Check that the address is the server's own, with no redirect, "
    "and that any query gives a count.",
    "SecretUnusable": "Name a Secret of the Pool's namespace in secretRef, "
    "give it the keys that the source needs, and run `kubectl label secret NAME sublet.dev/source=true`.",
    "AddressForbidden": "Give the server an address that is not link-local.",
    "OverLimit": "Give the tenant fewer sources, or have its team read some with `sublet bridge`.",
    "ClientMissing": "Run `pip install 'sublet[sources]'`, or use Sublet's image, which has every client.",
}


def check_sources(snapshot: ClusterSnapshot) -> Iterator[Finding]:
    trials: defaultdict[str, list[SourceTrial]] = defaultdict(list)
    for trial in snapshot.source_trials:
        trials[trial.pool.key].append(trial)
    objects = {key_of(each): each for each in snapshot.all("Pool")}
    denied = set().union(*snapshot.denied.values())
    for pool in snapshot.policy.pools:
        known = _demand_known(objects.get(f"{pool.metadata.namespace}/{pool.name}"))
        # `check_permissions` reports a missing Role.
        granted = [each for each in trials[pool.key] if secret_rule(pool, each.spec) not in denied]
        findings = [found for each in granted for found in _judge(each, known, snapshot)]
        is_explained = len(granted) < len(trials[pool.key]) or any(f.severity == "error" for f in findings)
        if known.get("status") == "False" and known["reason"] in SOURCE_FIXES and not is_explained:
            yield _as_sublet_says(pool, known)
        else:
            yield from findings


def _demand_known(item: Json | None) -> Json:
    """The condition, if it is about the Pool's latest version."""
    if item is None:
        return {}
    known = condition(item.get("status", {}), "DemandKnown")
    return known if known.get("observedGeneration") == item["metadata"]["generation"] else {}


def _as_sublet_says(pool: Pool, known: Json) -> Finding:
    message = f"DemandKnown is False ({known['reason']}): {sentence(known['message'])}"
    return Finding("error", "SourceUnreadable", subject_of(pool), message, SOURCE_FIXES[known["reason"]])


def _judge(trial: SourceTrial, known: Json, snapshot: ClusterSnapshot) -> Iterator[Finding]:
    subject, field = subject_of(trial.pool), f"spec.sources[{trial.index}].{trial.spec.kind}"
    sublet_reads_it = known.get("status") == "True"
    if untried := _why_untried(trial, snapshot):
        if not sublet_reads_it:
            cause, fix = untried
            yield Finding("skipped", "SourceNotTried", subject, f"{field} was not tried: {cause}.", fix)
    elif (error := trial.error) is not None:
        message = f"{field} cannot be read from here ({error.reason}): {sentence(error)}"
        severity: Severity = "warning" if sublet_reads_it else "error"
        if error.reason in ("Unreachable", "TimedOut"):
            if sublet_reads_it:
                return
            severity, message = (
                "warning",
                f"{message} That is to be expected if only the cluster can reach it.",
            )
        elif sublet_reads_it:
            message += " Sublet could still read it when it last wrote the Pool's status."
        yield Finding(severity, "SourceUnreadable", subject, message, SOURCE_FIXES[error.reason])


def _why_untried(trial: SourceTrial, snapshot: ClusterSnapshot) -> tuple[str, str] | None:
    """The cause and its fix, if the doctor lacks something that Sublet may have."""
    if trial.secret_is_withheld:
        cause = "the doctor may not read its Secret, or cannot tell whether Sublet may"
        return cause, "Run it as a user who may, such as a cluster administrator."
    if trial.error is None:
        return None
    if trial.error.reason == "ClientMissing":
        return "its client is not installed here", SOURCE_FIXES["ClientMissing"]
    grid = snapshot.policy.grid_of.get(trial.pool.spec.tenant)
    may_borrow = grid is not None and grid.spec.sources_use_own_identity and trial.spec.secret_ref is None
    if may_borrow and trial.error.reason in ("AccessDenied", "SecretUnusable"):
        cause = "it may log in as Sublet, and the doctor sends your own credentials to no source"
        return cause, "Once Sublet has the Pool, read its condition DemandKnown, or run the doctor again."
    return None

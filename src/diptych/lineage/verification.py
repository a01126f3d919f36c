"""Verification of a version against its recorded hashes: log, files, runs, classifier, encoders and data."""

import re
from collections.abc import Collection, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from diptych.data.pseudonyms import SECRET_VARIABLE, uses_current_secret
from diptych.errors import DiptychError, InputError, IntegrityError
from diptych.lineage.heads import LogHeads
from diptych.lineage.results import VerificationResult
from diptych.registry import signing
from diptych.registry.aliases import describe_alias_drift, read_state_and_alias
from diptych.registry.model_state import DIGEST_TAG, ModelState
from diptych.registry.model_version import SIGNATURE_PATH, ModelVersion
from diptych.registry.purge_log import PURGE_CHANGES_FILE, describe_purge_entry, find_purged_targets
from diptych.registry.resolution import get_version, open_fresh_copy, resolve_version_number
from diptych.registry.run_metadata import verify_runs
from diptych.registry.version_metadata import DatasetMetadata
from diptych.registry.withdrawals import WithdrawalLog
from diptych.tracking.artifact_store import list_file_sizes
from diptych.tracking.client import get_client

if TYPE_CHECKING:
    from diptych.data.snapshot import Snapshot

Findings = Iterator[tuple[bool, str]]
"""A generator of (is_problem, message). A check runs only when its generator is consumed."""

_PROBLEM = True
_NOTE = False
_SKIPPABLE_PARTS = ("runs", "encoders", "data")


def verify(model: str, *, head: str | None = None, skip: Collection[str] = ()) -> VerificationResult:
    """Check a version and its lineage against their recorded hashes, and report whatever was changed or deleted.

    Args:
        model: NAME (its champion), NAME@alias or NAME/VERSION.
        head: The `head` of an earlier `history` result. The logs must still contain it, which detects truncation.
        skip: Parts that were deleted on purpose: any of "runs", "encoders" and "data".

    Raises:
        InputError: An argument is invalid. Integrity errors are not raised, but returned in `problems`.
    """
    invalid_parts = set(skip).difference(_SKIPPABLE_PARTS)
    if invalid_parts:
        raise InputError(f"{min(invalid_parts)!r} cannot be skipped. skip accepts: {', '.join(_SKIPPABLE_PARTS)}.")
    heads = None if head is None else LogHeads.parse(head)
    result: VerificationResult = {
        "ok": False,
        "signature_checked": signing.is_signature_required(),
        "model": model,
        "name": None,
        "version": None,
        "checked": [],
        "problems": [],
        "notes": [],
    }
    try:
        # This precedes resolution, which fails with a misleading error if the log was truncated before the version.
        if heads:
            _check_model_log_head(model, heads.model_log)
        state, number = resolve_version_number(model, warn=False)
        result["name"] = state.name
        result["version"] = number
        _run_check(result, "log", chain(_verify_logs(state, heads), _verify_approvals(state, number)))
        with open_fresh_copy(get_version(state, number)) as version:
            _run_check(result, "files", _verify_files(state, version))
            for part, findings in _build_lineage_checks(version).items():
                if part not in skip:
                    _run_check(result, part, findings)
    except IntegrityError as error:
        result["problems"].append({"part": "registry", "message": str(error)})
    result["ok"] = not result["problems"]
    return result


def _run_check(result: VerificationResult, part: str, findings: Findings) -> None:
    """Consume `findings` into `result`. An IntegrityError ends only this check."""
    result["checked"].append(part)
    try:
        for is_problem, message in findings:
            destination = result["problems"] if is_problem else result["notes"]
            destination.append({"part": part, "message": message})
    except IntegrityError as error:
        result["problems"].append({"part": part, "message": str(error)})


def _check_model_log_head(model: str, head: str) -> None:
    name = re.split("[@/]", model.removeprefix("models:/"))[0]
    if not ModelState.read(name).log.contains_head(head):
        raise IntegrityError(f"The log of {name} does not contain the head {head}: it was truncated or rewritten.")


def _verify_logs(state: ModelState, heads: LogHeads | None) -> Findings:
    """Check the champion alias and the withdrawal log. Reading a log verifies its hash chain."""
    state, alias_version = read_state_and_alias(state)
    if warning := describe_alias_drift(state, alias_version):
        yield _PROBLEM, warning
    elif transition := state.pending_transition:
        target = transition.to_version or "none"
        yield _NOTE, f"the champion alias has not been updated to version {target}. The next run or promote updates it"
    withdrawal_log = WithdrawalLog.read().log
    if heads and not withdrawal_log.contains_head(heads.withdrawal_log):
        head = heads.withdrawal_log
        yield _PROBLEM, f"the withdrawal log does not contain the head {head}: it was truncated or rewritten"
    if state.log.signature and not signing.is_signature_required():
        yield _NOTE, f"the log is signed, but the signature was not checked. Set {signing.VERIFY_KEY_VARIABLE}"


def _verify_approvals(state: ModelState, number: int) -> Findings:
    """Report each violation of the approval policy. It is a problem for the weights that it put into production."""
    affected_versions = {number, *state.find_versions_with_same_weights(number)} if number in state.versions else set()
    for transition, cause in state.approvals.violations:
        yield (
            transition.to_version in affected_versions,
            f"entry {transition.number} by {transition.user} made version {transition.to_version} the champion, "
            f"although {cause}",
        )


def _verify_files(state: ModelState, version: ModelVersion) -> Findings:
    tags = get_client().get_model_version(version.name, str(version.number)).tags
    if tags.get(DIGEST_TAG) != version.digest:
        yield _PROBLEM, f"the tag {DIGEST_TAG} of {version} was changed or removed"
    for error in _find_file_errors(state, version):
        yield _PROBLEM, f"{version}: {error}"
    for stored_version in (*version.parents, version):
        yield from _describe_purges(stored_version)


def _describe_purges(version: ModelVersion) -> Findings:
    purge_changes = version.purge_changes
    if purge_changes.last_event:
        paths = ", ".join(sorted(purge_changes.hashes.keys() - {PURGE_CHANGES_FILE}))
        yield (
            _NOTE,
            f"withdrawn records were purged from {version} {describe_purge_entry(purge_changes.last_event)}: {paths}",
        )
    if purge_changes.is_pending:
        yield _NOTE, f"the purge of {version} has not finished. Run `diptych purge` again"


def _find_file_errors(state: ModelState, version: ModelVersion) -> list[str]:
    assert version.number
    errors = version.find_integrity_errors()
    signature_hash = state.versions[version.number].hashes.get(SIGNATURE_PATH)
    if signature_hash and (error := version.find_file_error(SIGNATURE_PATH, signature_hash)):
        errors.append(error)
    # Only listed files are downloaded, so an added file is detected only in the remote listing.
    if version.remote and _is_metadata_intact(version):
        added_paths = list_file_sizes(version.remote).keys() - version.known_paths
        errors += [f"{path} was added" for path in sorted(added_paths)]
    return errors


def _is_metadata_intact(version: ModelVersion) -> bool:
    try:
        return bool(version.metadata)
    except IntegrityError:
        return False


def _build_lineage_checks(version: ModelVersion) -> dict[str, Findings]:
    """Return the checks of everything that the version's metadata refers to, by part."""
    if not _is_metadata_intact(version):
        return {}
    checks = {"runs": verify_runs(version.metadata)}
    if version.metadata.kind != "classifier":
        checks["classifier"] = _verify_classifier(version)
        checks["encoders"] = _verify_encoders(version)
        checks["data"] = _verify_datasets(version)
    return checks


def _verify_classifier(version: ModelVersion) -> Findings:
    reference = version.retrieval_metadata.classifier
    if reference is None:
        return
    state = ModelState.read(reference.name)
    register_event = state.versions.get(reference.version)
    if register_event is None or register_event.digest != reference.digest:
        yield _PROBLEM, f"the log of {reference.name} no longer has version {reference.version} as it was registered"
        return
    with open_fresh_copy(get_version(state, reference.version)) as classifier:
        yield from _verify_files(state, classifier)


def _verify_encoders(version: ModelVersion) -> Findings:
    from diptych.encoders.sources import resolve_pinned_checkpoint

    for role, pin in version.retrieval_metadata.encoder_pins.items():
        try:
            resolve_pinned_checkpoint(role, pin, version.encoders_directory)
        except DiptychError as error:
            yield _PROBLEM, str(error)


def _verify_datasets(version: ModelVersion) -> Findings:
    metadata = version.retrieval_metadata
    withdrawals = WithdrawalLog.read()
    yield from _verify_dataset(version, metadata.data, version.snapshot, withdrawals)
    if metadata.derived_from:
        for dataset, snapshot in version.indexed_datasets:
            yield from _verify_dataset(version, dataset, snapshot, withdrawals)


def _verify_dataset(
    version: ModelVersion, dataset: DatasetMetadata, snapshot: "Snapshot", withdrawals: WithdrawalLog
) -> Findings:
    from diptych.registry.data_verification import verify_data_sources

    withdrawn_ids = withdrawals.find_withdrawn_ids(version.name, snapshot)
    if withdrawn_ids:
        yield _NOTE, f"{len(withdrawn_ids)} withdrawn records were not checked"
    purge_events = find_purged_targets(withdrawals.log, "archive")
    if dataset.archive and dataset.archive in purge_events:
        purge_description = describe_purge_entry(purge_events[dataset.archive])
        yield _NOTE, f"withdrawn records were purged from the archive {purge_description}"
    if len(withdrawn_ids) == len(snapshot.frame):
        return
    if not all(map(uses_current_secret, snapshot.frame["group_key"].dropna()[:1])):
        yield _NOTE, f"groups were not checked, because they were hashed with another secret. Set {SECRET_VARIABLE}"
    if not (dataset.source or dataset.archive):
        yield _NOTE, "the data was passed in memory and was not archived, so it cannot be checked"
    # The archive is yielded before the source. If it is intact, the source is allowed to have changed.
    is_archive_intact = False
    for source in verify_data_sources(dataset, version.retrieval_metadata.kind, snapshot, withdrawn_ids):
        if is_archive_intact and source.errors:
            yield _NOTE, f"the source has changed, but the archive has the recorded data: {source.errors[0]}"
        else:
            yield from ((_PROBLEM, error) for error in source.errors)
        is_archive_intact = not source.errors

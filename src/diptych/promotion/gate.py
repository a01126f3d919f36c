"""Running the gate on a version, and appending the result to the model's log."""

from collections.abc import Iterable
from typing import Any

from diptych.config import Config
from diptych.config.registry import GateConfig
from diptych.data.dataset import Dataset
from diptych.data.leakage import filter_held_out_records
from diptych.errors import InputError, IntegrityError
from diptych.evaluation.metrics import select_primary_metric
from diptych.evaluation.paired_scores import PairedScores
from diptych.evaluation.relevance import Relevance
from diptych.promotion.champion_comparison import compare_with_champion
from diptych.promotion.gate_checks import check_challenger
from diptych.promotion.reference_set import read_pinned_reference
from diptych.promotion.version_scorer import VersionScorer
from diptych.registry.aliases import reconcile_alias, warn_on_alias_drift
from diptych.registry.check_result import CheckResult, combine_outcomes
from diptych.registry.event_log import append_event
from diptych.registry.events import GateResult
from diptych.registry.mlflow_pages import sync_status_tags
from diptych.registry.model_state import ModelState
from diptych.registry.model_version import ModelVersion
from diptych.registry.resolution import get_version

_OUTCOME_PHRASES = {
    "passed": "passes the gate.",
    "inconclusive": "does not pass the gate: the result is inconclusive.",
    "failed": "does not pass the gate.",
}
_OUTCOME_LABELS = {"passed": "ok  ", "inconclusive": "?   ", "failed": "FAIL"}


def gate_version(name: str, version: int, dataset: Dataset, config: Config) -> dict[str, Any]:
    """Run the gate on a version whose data is `dataset`, and return what `gate` returns."""
    state = _load_state(name)
    return _build_report(state, _run_gate_checks(state, get_version(state, version), dataset, config.gate))


def gate(name: str, version: int, data: str | None = None, *, reference: str | None = None) -> dict[str, Any]:
    """Rerun the gate on a registered version, against the current champion, and log the result.

    Args:
        name: The model.
        version: The version under test.
        data: A dataset whose test split replaces the version's own.
        reference: A dataset that replaces the version's `gate.reference`.

    Returns:
        The gate result: `passed`, `outcome`, `required_records`, `checks`, `figures` and a readable `summary`.
        A version that does not pass raises no exception.
    """
    state = _load_state(name)
    return _build_report(state, rerun_gate(state, get_version(state, version), data, reference))


def rerun_gate(
    state: ModelState, version: ModelVersion, data: str | None = None, reference: str | None = None
) -> GateResult:
    """Run the gate with the settings of the version's latest result. `data` and `reference` are as for `gate`."""
    from diptych.data import storage
    from diptych.data.validation.validator import validate_dataset
    from diptych.registry.data_archive import recover_dataset
    from diptych.registry.withdrawals import build_withdrawal_filter

    previous_results = state.get_gate_results(version.number)
    config = previous_results[-1].config if previous_results else version.config.gate
    if reference:
        config = config.model_copy(update={"reference": storage.resolve_location(reference)})
    if data is None:
        return _run_gate_checks(state, version, recover_dataset(version, allow_partial=True), config)
    data_config = version.config.data.model_copy(update={"kind": version.metadata.kind})
    validation = validate_dataset(data, data_config, exclude=build_withdrawal_filter(version.name))
    validation.raise_for_errors()
    return _run_gate_checks(state, version, validation.dataset, config)


def describe_gate_result(name: str, result: GateResult) -> str:
    """Return a line for the outcome, and a line for each check."""
    title = f"{name}/{result.version} {_OUTCOME_PHRASES[result.outcome]}"
    if result.champion is None:
        title += " There is no champion to compare it with."
    elif result.champion == result.version:
        title += " It is the champion already."
    return "\n".join([title, *(f"  {_OUTCOME_LABELS[check.outcome]}  {check.text}" for check in result.checks)])


def _load_state(name: str) -> ModelState:
    state, alias_version = reconcile_alias(name)
    warn_on_alias_drift(state, alias_version)
    return state


def _run_gate_checks(state: ModelState, version: ModelVersion, dataset: Dataset, config: GateConfig) -> GateResult:
    """Run every check, and append the result to the log."""
    assert version.number
    challenger = VersionScorer(version)
    checks = []
    if version.number in state.retired:
        checks.append(CheckResult("retired", "failed", f"{version} is retired."))
    reference = None
    if config.reference:
        try:
            reference = read_pinned_reference(version, config.reference)
        except InputError as error:
            # The log is in MLflow, and a data error's full message can quote cells and paths.
            cause = getattr(error, "public", "Check it with `diptych validate`.")
            checks.append(CheckResult("reference", "failed", f"gate.reference cannot be read. {cause}"))
    pinned_records = reference.records if reference else None

    test_records = dataset.get_split("test") if reference is None else reference.records
    records = filter_held_out_records(test_records, version.snapshot)
    relevance = Relevance.from_records(records)
    metric: str = select_primary_metric(relevance, dataset.kind) if config.metric == "auto" else config.metric
    challenger_scores = challenger.score(records, metric)
    baseline_scores = challenger.score_baseline(records, metric)
    scores = {"baseline": PairedScores("the untrained baseline", metric, relevance, challenger_scores, baseline_scores)}
    checks += check_challenger(config, scores["baseline"])

    if state.champion not in (None, version.number):
        try:
            comparison = compare_with_champion(state, challenger, dataset, config, pinned_records, metric)
            checks += comparison.checks
            scores |= comparison.scores
        except IntegrityError as error:
            text = f"Version {state.champion} cannot be compared with: {error}"
            checks.append(CheckResult("champion", "failed", text))

    if dataset.digest != version.retrieval_metadata.data.digest and "collapse" not in _list_failures(checks):
        checks += _find_earlier_collapse(state, version)

    outcome = combine_outcomes(checks)
    result = GateResult(
        version=version.number,
        champion=state.champion,
        champion_event_number=state.champion_event_number,
        passed=outcome == "passed",
        outcome=outcome,
        metric=scores.get("champion", scores["baseline"]).metric,
        checks=checks,
        comparisons={role: paired_scores.summarize() for role, paired_scores in scores.items()},
        data=dataset.digest,
        reference=reference.digest if reference else None,
        settings=config.model_dump(mode="json"),
    )
    result = append_event(state.name, result)
    sync_status_tags(state.name)
    return result


def _list_failures(checks: Iterable[CheckResult]) -> dict[str, CheckResult]:
    return {check.name: check for check in checks if not check.passed}


def _find_earlier_collapse(state: ModelState, version: ModelVersion) -> list[CheckResult]:
    """Return the failed collapse check on the version's own data, if any. Other data cannot override it."""
    for result in state.get_gate_results(version.number):
        collapse = _list_failures(result.checks).get("collapse")
        if collapse and result.data == version.retrieval_metadata.data.digest:
            return [collapse]
    return []


def _build_report(state: ModelState, result: GateResult) -> dict[str, Any]:
    metrics = {
        f"vs_{role}_{name}": value
        for role, comparison in result.comparisons.items()
        for name, value in comparison.items()
        if value is not None
    }
    required_counts = [check.required_records for check in result.checks if check.required_records]
    history = state.describe_gate_history(result.version) if result.passed else []
    payload = result.dump_payload()
    return {
        "name": state.name,
        **{key: payload[key] for key in ("version", "champion", "passed", "outcome", "metric", "checks", "figures")},
        "required_records": max(required_counts) if result.outcome == "inconclusive" else None,
        "reasons": [check.text for check in result.checks if not check.passed],
        "summary": "\n".join([describe_gate_result(state.name, result), *history]),
        "metrics": {"passed": float(result.passed), **metrics},
        "entry": result.number,
    }

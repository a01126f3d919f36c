"""Every version and pipeline run in MLflow, with the withdrawn records that each used."""

import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from mlflow.entities import Experiment, Run, ViewType

from diptych.data.snapshot import Snapshot
from diptych.errors import IntegrityError
from diptych.lineage.purge.erasure import collect_error
from diptych.lineage.purge.matching import WithdrawalMatch, WithdrawalMatcher
from diptych.registry.events import UploadEvent
from diptych.registry.model_state import ModelState, list_model_names
from diptych.registry.model_version import INDEX_SNAPSHOT_PATH, SNAPSHOT_PATH, ModelVersion
from diptych.registry.registration import get_classifier_name
from diptych.registry.resolution import list_storage_locations, open_version
from diptych.registry.withdrawals import WithdrawalLog
from diptych.tracking.artifact_store import list_file_sizes, open_artifact_repository
from diptych.tracking.client import get_client
from diptych.tracking.pagination import iter_search_results
from diptych.tracking.pipeline_runs import JOB_TAG, PARENT_TAG, STEP_TAG
from diptych.tracking.step_cache import OUTPUT_DIRECTORY


@dataclass
class StoredVersion:
    """A version whose files still exist at `location` in the artifact store."""

    version: ModelVersion
    location: str
    file_sizes: dict[str, int]
    upload_event: UploadEvent
    is_retired: bool
    has_active_appends: bool
    """Whether a version that is not retired was appended to this one, and so needs its files."""
    training_match: WithdrawalMatch = field(default_factory=WithdrawalMatch)
    """The withdrawn records of the dataset that the weights were fitted and tested on."""
    index_match: WithdrawalMatch = field(default_factory=WithdrawalMatch)
    parents: list["StoredVersion"] = field(default_factory=list)
    """For a classifier, the retrieval versions that were trained with it."""

    @property
    def is_classifier(self) -> bool:
        return self.upload_event.kind == "classifier"

    @property
    def withdrawal_numbers(self) -> set[int]:
        """The withdrawals with a record that the version was fitted on, was tested on or indexes."""
        match = self.training_match
        return match.fitted_withdrawals | match.tested_withdrawals | self.index_match.withdrawal_numbers


class Inventory:
    """A listing of MLflow. It includes deleted experiments, runs and versions, because their files remain."""

    def __init__(self, withdrawals: WithdrawalLog, errors: list[str]) -> None:
        """Read MLflow, and append a message to `errors` for each model or experiment that cannot be read."""
        self.errors = errors
        self.matcher = WithdrawalMatcher(withdrawals)
        self.experiments: list[Experiment] = list(iter_search_results(get_client().search_experiments, ViewType.ALL))
        self.states: dict[str, ModelState] = {}
        self.versions: list[StoredVersion] = []
        self.parent_runs: list[Run] = []
        self.step_runs: list[Run] = []
        self.run_matches: dict[str, WithdrawalMatch | None] = {}
        """Keyed by the id of a parent or step run. None if the run's dataset is unknown."""
        locations = list_storage_locations()
        for name in sorted({*list_model_names(), *locations}):
            with collect_error(errors, name):
                self._add_model(name, locations.get(name, {}))
        for experiment in self.experiments:
            with collect_error(errors, f"the runs of {experiment.name}"):
                self._add_runs(experiment)
        self._link_classifiers()

    @property
    def retrieval_versions(self) -> list[ModelVersion]:
        """The versions that are not classifiers, oldest first within each model."""
        return [stored_version.version for stored_version in self.versions if not stored_version.is_classifier]

    @property
    def active_run_ids(self) -> list[str]:
        """The pipeline runs in progress."""
        infos = (run.info for run in self.parent_runs)
        return [info.run_id for info in infos if info.status == "RUNNING" and info.lifecycle_stage == "active"]

    def _add_model(self, name: str, locations: dict[int, str]) -> None:
        state = ModelState.read(name)
        self.states[name] = state
        uploads = {event.digest: event for event in state.log.filter_events(UploadEvent)}
        active_parents: set[int | None] = set()
        for number, event in reversed(state.versions.items()):
            if number not in state.retired or number in active_parents:
                active_parents.add(event.appended_to)
        for number, event in state.versions.items():
            with collect_error(self.errors, f"{name}/{number}"):
                upload = uploads[event.digest]
                location = locations.get(number) or self._locate_deleted_version(name, upload.model_id)
                if file_sizes := list_file_sizes(open_artifact_repository(location)):
                    version = open_version(state, number, location)
                    self._add_version(
                        StoredVersion(
                            version, location, file_sizes, upload, number in state.retired, number in active_parents
                        )
                    )

    def _locate_deleted_version(self, name: str, model_id: str) -> str:
        """Return MLflow's default location for a logged model's files, which remain after the model is deleted."""
        experiments = {experiment.name: experiment for experiment in self.experiments}
        experiments_by_classifier = {get_classifier_name(key): experiment for key, experiment in experiments.items()}
        experiment = experiments.get(name) or experiments_by_classifier.get(name)
        if experiment is None:
            raise IntegrityError("The version and its experiment were deleted from MLflow, so its files are not found.")
        return f"{experiment.artifact_location}/models/{model_id}/artifacts"

    def _add_version(self, stored_version: StoredVersion) -> None:
        if not stored_version.is_classifier:
            version = stored_version.version
            metadata = version.retrieval_metadata
            stored_version.training_match = self._match_snapshot(version, metadata.data.digest, SNAPSHOT_PATH)
            index_digest = metadata.indexed_data.digest
            stored_version.index_match = self._match_snapshot(version, index_digest, INDEX_SNAPSHOT_PATH)
        self.versions.append(stored_version)

    def _match_snapshot(self, version: ModelVersion, dataset_digest: str, path: str) -> WithdrawalMatch:
        match = self.matcher.by_dataset.get((version.name, dataset_digest))
        return match or self.matcher.add_snapshot(version.name, Snapshot.load(version.fetch_file(path)))

    def _add_runs(self, experiment: Experiment) -> None:
        def search_runs(tag: str) -> list[Run]:
            experiment_ids = [experiment.experiment_id]
            filter_string = f"tags.`{tag}` LIKE '%'"
            return list(iter_search_results(get_client().search_runs, experiment_ids, filter_string, ViewType.ALL))

        self.parent_runs += search_runs(JOB_TAG)
        steps_by_parent = defaultdict(list)
        for run in search_runs(STEP_TAG):
            steps_by_parent[run.data.tags[PARENT_TAG]].append(run)
        for parent_id, steps in steps_by_parent.items():
            run_ids = [parent_id, *(run.info.run_id for run in steps)]
            self.run_matches.update(dict.fromkeys(run_ids, self._match_run(experiment.name, steps)))
            self.step_runs += steps

    def _match_run(self, name: str, steps: list[Run]) -> WithdrawalMatch | None:
        """Match a run's dataset. Return None if the run has no snapshot, or its retries validated several."""
        validations = [run for run in steps if run.data.tags[STEP_TAG] == "validate" and "digest" in run.data.params]
        digests = {run.data.params["digest"] for run in validations}
        for run in validations:
            if (name, run.data.params["digest"]) not in self.matcher.by_dataset:
                self._add_run_snapshot(name, run)
        return self.matcher.by_dataset.get((name, digests.pop())) if len(digests) == 1 else None

    def _add_run_snapshot(self, name: str, run: Run) -> None:
        repository = open_artifact_repository(run.info.artifact_uri)
        path = f"{OUTPUT_DIRECTORY}/snapshot.parquet"
        if path in list_file_sizes(repository, OUTPUT_DIRECTORY):
            with collect_error(self.errors, f"run {run.info.run_id}"), tempfile.TemporaryDirectory() as directory:
                local_path = Path(repository.download_artifacts(path, directory))
                self.matcher.add_snapshot(name, Snapshot.load(local_path))

    def _link_classifiers(self) -> None:
        """Derive each classifier's withdrawals and retirement from the retrieval versions that use it."""
        parents_by_digest = defaultdict(list)
        for stored_version in self.versions:
            if reference := stored_version.upload_event.classifier:
                parents_by_digest[reference.digest].append(stored_version)
        for classifier in self.versions:
            if not classifier.is_classifier:
                continue
            classifier.parents = parents_by_digest[classifier.version.digest]
            if classifier.parents:
                # If a dataset without the record produced identical weights, they do not depend on it.
                matches = [parent.training_match for parent in classifier.parents]
                classifier.is_retired |= all(parent.is_retired for parent in classifier.parents)
            else:
                matches = [self.run_matches.get(classifier.upload_event.run_id) or WithdrawalMatch()]
            fitted_withdrawals = set.intersection(*(match.fitted_withdrawals for match in matches))
            classifier.training_match = WithdrawalMatch(fitted_withdrawals=fitted_withdrawals)

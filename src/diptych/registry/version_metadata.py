"""The schema of version.json: the config, data, code and runs that produced a version."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from diptych.config.data import DataConfig
from diptych.config.migrations import CONFIG_FORMAT_VERSION, migrate_config, migrate_config_section
from diptych.data.records import Kind
from diptych.utils.documents import Document, DocumentFormat

VersionKind = Kind | Literal["classifier"]


class _FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class ClassifierReference(_FrozenModel):
    """The registered classifier that a retrieval version was trained with."""

    name: str
    version: int
    digest: str


class ParentReference(_FrozenModel):
    """The version of the same model whose weights a reindexed version has."""

    version: int
    digest: str


class DatasetMetadata(_FrozenModel):
    source: str
    """The manifest's location. Empty for a DataFrame."""
    settings: dict[str, Any]
    """The config's `data` section."""
    digest: str
    records: int
    splits: dict[str, int]
    """The record count of each split."""
    archive: str | None
    """The archived manifest's location, if `lineage.archive` was set."""

    @property
    def config(self) -> DataConfig:
        return DataConfig.model_validate(self.settings)


class StepMetadata(_FrozenModel):
    """A copy of a step's MLflow run, which can itself be modified or deleted."""

    run_id: str
    reused_from: str | None
    params: dict[str, str]
    metrics: dict[str, float | None]
    """None stands for NaN or infinity, which JSON lacks."""
    tags: dict[str, str]
    outputs: dict[str, str]
    """The SHA-256 of each output file, by relative path."""

    @property
    def source_run_id(self) -> str:
        """The run that computed the outputs, and whose params, metrics and tags these are."""
        return self.reused_from or self.run_id


class PipelineRunMetadata(_FrozenModel):
    """The parts of a pipeline's MLflow run that are fixed when it starts."""

    params: dict[str, str]
    files: dict[str, str]
    """The SHA-256 of each artifact, by relative path."""


class VersionMetadata(_FrozenModel):
    """The fields of every version. A classifier has no others."""

    name: str
    created: str
    by: str
    run_id: str
    code: dict[str, Any]
    """The result of `get_code_provenance`."""
    kind: VersionKind
    steps: dict[str, StepMetadata]
    metrics: dict[str, float | None]
    pipeline_run: PipelineRunMetadata | None = None


class RetrievalMetadata(VersionMetadata):
    """The fields of a report or procedure model."""

    kind: Kind
    config: dict[str, Any]
    config_format: int = CONFIG_FORMAT_VERSION
    data: DatasetMetadata
    """The dataset that the model was trained and tested on."""
    indexed_data: DatasetMetadata
    """The dataset in the version's own index segment. It equals `data` unless the version was reindexed."""
    is_appended: bool = False
    """Whether the version extends the index of `derived_from`, and stores no weights."""
    inherited_records: int = 0
    """The number of indexed records that are in its parents' segments."""
    encoders: dict[str, Any]
    """A copy of features.json. A migration of that document needs one of version.json too."""
    classifier: ClassifierReference | None
    fitting_code: str
    """The result of `compute_training_code_digest`."""
    derived_from: ParentReference | None

    @property
    def encoder_pins(self) -> dict[str, dict[str, Any]]:
        """The source, revision and file hashes of each pretrained encoder, by role."""
        return self.encoders["encoders"]


def _migrate_format_1(document: Document) -> Document:
    """Format 1 has no `config_format`, has `indexed_data` only after a reindex, and may lack `pipeline_run`."""
    document = {"pipeline_run": None, **document}
    if document["kind"] == "classifier":
        return document
    return {"config_format": 1, "indexed_data": document["data"], **document}


def _migrate_format_2(document: Document) -> Document:
    """Format 2 has no appended versions."""
    if document["kind"] == "classifier":
        return document
    return {**document, "is_appended": False, "inherited_records": 0}


VERSION_METADATA_FORMAT = DocumentFormat("version.json", migrations=(_migrate_format_1, _migrate_format_2))


def parse_version_metadata(content: bytes) -> VersionMetadata:
    """Parse version.json, and migrate it and the settings in it. Raises InputError if a later release wrote it."""
    document = VERSION_METADATA_FORMAT.parse(content)
    if document["kind"] == "classifier":
        return VersionMetadata.model_validate(document)
    config_format = document.pop("config_format")
    document["config"] = migrate_config(document["config"], config_format)
    for key in ("data", "indexed_data"):
        settings = migrate_config_section("data", document[key]["settings"], config_format)
        document[key] = {**document[key], "settings": settings}
    return RetrievalMetadata.model_validate(document)

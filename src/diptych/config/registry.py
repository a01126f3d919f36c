"""Settings of the promotion gate, of lineage and of the model card."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from diptych.config.base import Section

FloorName = Annotated[str, StringConstraints(pattern=r"^(map|map_at_50|mrr|recall_at_(1|5|10))(_i2t|_t2i)?$")]
CardText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=800)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class GateConfig(Section):
    metric: Literal["auto", "map", "mrr", "recall_at_1", "recall_at_5", "recall_at_10"] = "auto"
    """The metric to compare, averaged over both directions. `auto` is mAP for labeled reports and MRR otherwise."""
    reference: str | None = None
    """A fixed dataset on which versions are compared, instead of the champion's test split."""
    margin: Fraction = 0.05
    """Non-inferiority margin for the one-sided 95% bound on the difference. The point estimate's margin is half."""
    max_index_loss: Fraction = 0.1
    """Maximum fraction of the champion's indexed records that may be missing from the challenger's index."""
    floors: dict[FloorName, Fraction] = Field(default_factory=dict)
    """Minimum metric values: `{map: 0.6, recall_at_10_t2i: 0.8}`. A name without a direction means both."""
    min_records: int = Field(50, ge=2)
    """Minimum number of test records, held out from both models, that the gate needs to decide."""
    max_interval: Fraction = 0.25
    """Maximum width of the 90% confidence interval on which the gate decides."""
    label_min_records: int = Field(20, ge=2)
    """Labels with at least this many test records are checked individually."""
    label_margin: Fraction = 0.05
    """A label fails if its metric is significantly more than this margin below the champion's."""
    slice_min_records: int = Field(20, ge=2)
    """Values of a `data.metadata` column with at least this many test records are checked individually."""
    slice_margin: Fraction = 0.05
    """A slice fails if its metric is significantly below the champion's, and by more than this margin."""

    @property
    def max_estimated_loss(self) -> float:
        """The largest allowed drop in the point estimate of `metric`."""
        return self.margin / 2


class LineageConfig(Section):
    archive: str | None = None
    """Directory or object-store URL for a content-addressed copy of each version's data. It holds patient data."""
    bundle_encoders: bool = False
    """Copy the frozen encoders into each version, for serving without access to the model hub."""


class ModelCardConfig(Section):
    intended_use: CardText | None = None
    """What the model is for, and who uses it. Like every `model_card` setting, it is stored in MLflow."""
    owner: CardText | None = None
    """The person or team that is accountable for the model."""
    population: CardText | None = None
    """Whom or what the training data covers: sites, devices, dates and inclusion criteria."""
    consent_basis: CardText | None = None
    """The consent or other legal basis for using the data."""
    limits: CardText | None = None
    """Known limitations, and the uses that are out of scope."""

    def list_entries(self) -> list[tuple[str, str]]:
        """Return the title and the text of each field that is set."""
        return [(name.replace("_", " ").capitalize(), text) for name, text in self if text]

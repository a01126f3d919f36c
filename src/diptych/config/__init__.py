"""The typed config. It imports nothing heavy, so that a cached step can be reused without importing torch."""

from pydantic import Field

from diptych.config.base import Section
from diptych.config.cluster import ClusterConfig
from diptych.config.data import DataConfig
from diptych.config.model import (
    ClassifierConfig,
    EncodersConfig,
    ProcedureConfig,
    ReportConfig,
    TrainConfig,
    TuningConfig,
    VocabularyConfig,
)
from diptych.config.registry import GateConfig, LineageConfig, ModelCardConfig
from diptych.config.retrieval import EvaluateConfig, IndexConfig


class Config(Section):
    """Every setting of a pipeline run. `config.loading.resolve_config` builds it from a preset, file and overrides."""

    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the word vectors, the initial weights and the order of batches. It does not affect the splits."""
    data: DataConfig = DataConfig()
    vocabulary: VocabularyConfig = VocabularyConfig()
    encoders: EncodersConfig = EncodersConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    tuning: TuningConfig = TuningConfig()
    report: ReportConfig = ReportConfig()
    procedure: ProcedureConfig = ProcedureConfig()
    train: TrainConfig = TrainConfig()
    index: IndexConfig = IndexConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    gate: GateConfig = GateConfig()
    lineage: LineageConfig = LineageConfig()
    model_card: ModelCardConfig = ModelCardConfig()
    cluster: ClusterConfig = ClusterConfig()

    @property
    def tuned_stages(self) -> int:
        """`classifier.tuned_stages`, which defaults to 0 with SigLIP and to 1 without."""
        if self.classifier.tuned_stages is not None:
            return self.classifier.tuned_stages
        return 0 if self.encoders.siglip else 1

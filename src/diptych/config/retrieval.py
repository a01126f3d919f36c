"""Settings of the search index and of evaluation."""

from pydantic import Field

from diptych.config.base import Section


class IndexConfig(Section):
    exact_up_to: int = Field(50_000, ge=1000)
    """Maximum number of records for exact search. A larger collection gets an approximate (IVF-PQ) index."""
    recall: float = Field(0.99, gt=0, le=1)
    """Minimum recall@10 of the approximate index against exact search. Below it, exact search is used."""


class EvaluateConfig(Section):
    resamples: int = Field(1000, ge=100, le=10_000)
    """Number of bootstrap resamples for each confidence interval."""

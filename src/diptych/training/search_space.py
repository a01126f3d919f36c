"""The hyperparameters that `diptych tune` varies. They affect only the train step, so trials share the other steps."""

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from diptych.config import Config
from diptych.data.records import Kind

_WIDTHS = CategoricalDistribution((128, 256, 512))
_LOSS_WEIGHTS = FloatDistribution(0.1, 10, log=True)

_DISTRIBUTIONS: dict[str, BaseDistribution] = {
    "train.learning_rate": FloatDistribution(1e-4, 1e-2, log=True),
    "train.batch_size": CategoricalDistribution((32, 64, 128, 256)),
    "train.dropout": FloatDistribution(0, 0.6),
    "report.width": _WIDTHS,
    "report.centre_weight": _LOSS_WEIGHTS,
    "report.alpha": _LOSS_WEIGHTS,
    "procedure.width": _WIDTHS,
    "procedure.layers": IntDistribution(1, 3),
    "procedure.sigma": FloatDistribution(0, 1),
    "tuning.learning_rate": FloatDistribution(2e-6, 2e-4, log=True),
}


def build_search_space(config: Config, kind: Kind, fixed_config: Config) -> dict[str, BaseDistribution]:
    """Return the distribution of each hyperparameter that applies to this model, by dotted config key.

    Args:
        config: The resolved config.
        kind: The model's kind, which is also the name of its config section.
        fixed_config: The keys that are explicitly set in it are left out.
    """
    sections = {"train", kind, "tuning"} if config.tuning.layers else {"train", kind}
    fixed_values = fixed_config.model_dump(exclude_unset=True)
    search_space = {}
    for key, distribution in _DISTRIBUTIONS.items():
        section, _, name = key.partition(".")
        if section in sections and name not in fixed_values.get(section, {}):
            search_space[key] = distribution
    return search_space

"""Print docs/configuration.md from the config's types: `make docs`."""

import json

from pydantic import BaseModel

from diptych.config import Config

INTRODUCTION = """\
# Configuration

Settings apply in this order, the later over the earlier: the preset (`--preset`), a YAML file (`--config`), then
`--set KEY=VALUE`. An unknown key is an error. The resolved config is logged with the run and kept with the version.

```console
$ diptych run exams/ --preset classic --set classifier.tuned_stages=2 --set seed=1
```

| Preset | For | Downloads |
|---|---|---|
| `default` | the best retrieval on a CPU | SigLIP 2 and ResNet-50, 1.6 GB |
| `classic` | each model as its patent gives it | ResNet-50, 0.1 GB; for procedures also BERT, 0.7 GB |
| `tuned` | `default` with its backbones fine-tuned, for GPU nodes | the same as `default` |
| `small` | trials and tests | ResNet-18, 45 MB |

| Environment variable | Meaning |
|---|---|
| `DIPTYCH_HOME` | The embedded MLflow store, artifacts and run directories. Default: `./.diptych` |
| `DIPTYCH_CACHE` | The feature cache: a directory or an object-store URL. Default: `cache` in the home |
| `DIPTYCH_ENCODERS` | A directory that holds encoders under their hub ids, read in place of the hub |
| `DIPTYCH_PRECISION` | `fp32`, `bf16` or `int8`, over `encoders.precision` and over what a version was trained with |
| `DIPTYCH_CUDA_GRAPHS` | `1` encodes queries through CUDA graphs. `benchmarks/gpu.py` measures the gain |
| `HF_ENDPOINT` | A mirror of the hub |
| `MLFLOW_TRACKING_URI` | A team's MLflow server, in place of the embedded store |

The variables for signing, pseudonyms and serving are on the pages for those topics.

## Settings

This table is generated from the types by `make docs`.

| Key | Default | Meaning |
|---|---|---|"""


def iter_rows(section, prefix=""):
    values = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        if isinstance(inner := getattr(section, name), BaseModel):
            yield from iter_rows(inner, f"{prefix}{name}.")
        else:
            meaning = " ".join((field.description or "").split()).replace("|", r"\|")
            yield f"| `{prefix}{name}` | `{json.dumps(values[name])}` | {meaning} |"


print(INTRODUCTION, *iter_rows(Config()), sep="\n")

from kfp.dsl import Input, Markdown

from diptych.components.base import component


@component
def reject(summary: Input[Markdown]) -> None:
    """Fail the run with the cause in `summary`. Unlike the task that found the invalid input, this is not retried."""
    import sys
    from pathlib import Path

    from diptych.errors import InputError

    print(Path(summary.path).read_text(encoding="utf-8"), file=sys.stderr)
    sys.exit(InputError.exit_code)

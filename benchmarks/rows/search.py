"""One `diptych search` in a new process, against a script that loads stock SigLIP and encodes the same text.

The baseline opens no registry, checks no file and searches nothing, so it does less than Diptych does.
"""

import sys
from pathlib import Path

from timing import print_row, run_command, time_interleaved

from diptych.encoders.sources import resolve_checkpoints
from rows.pipeline import get_or_train_version

_STOCK_SCRIPT = """
import sys, pathlib
sys.path.insert(0, sys.argv[1])
import stock
stock.load_siglip_text_encoder(pathlib.Path(sys.argv[2])).encode(sys.argv[3:])
"""


def run_benchmark(options):
    version, records = get_or_train_version(options)
    directory = options.get_state_directory(options.data[0])
    text = records[0].passages[0].splitlines()[0]
    siglip = resolve_checkpoints(version.config, "report")["siglip"].directory
    stock_command = [sys.executable, "-c", _STOCK_SCRIPT, Path(__file__).parents[1], siglip, text]
    functions = {
        "diptych": lambda: run_command(directory, "diptych", "search", version, f"--text={text}"),
        "stock": lambda: run_command(directory, *stock_command),
    }
    seconds, _ = time_interleaved(functions, options.select_by_size(1, 1, 3))
    print_row("`diptych search`, cold", seconds["diptych"], "stock transformers, encoding alone", seconds["stock"])

"""Each step's time and peak memory in `diptych run`, on generated procedures, at ten times the records.

    python benchmarks/scale.py [--records 10000 100000]

A record has its own 32-pixel photo, and four steps from a pool of 1,000 that name 300 ingredients. The encoders are
random and shallow, so encoding time is not representative, but the hidden size is the default for SigLIP, the model and
the index. The classifier and the model train for one epoch, in batches of 256. Memory is the resident set, mapped
features included.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from synthetic import generate_words, tiny_models, write_random_image
from timing import build_environment, describe_hardware

STEPS_PER_RECORD = 4
CONFIG_OVERRIDES = {
    "classifier": {"epochs": 1, "folds": 1, "augmented_views": 0, "batch_size": 256},
    "train": {"epochs": 1, "batch_size": 256},
    "index": {"exact_up_to": 1000},  # So that both sizes build the approximate index.
}


def write_dataset(directory, record_count):
    rng = np.random.default_rng(0)
    ingredients = generate_words(rng, 300)
    other_words = generate_words(rng, 1000)
    step_pool = [[str(rng.choice(ingredients)), *rng.choice(other_words, 7)] for _ in range(1000)]
    with (directory / "manifest.jsonl").open("w") as manifest:
        for record_id in range(record_count):
            image_path = f"{record_id // 1000}/{record_id}.jpg"
            write_random_image(directory / image_path, rng, 32)
            steps = [step_pool[index] for index in rng.integers(len(step_pool), size=STEPS_PER_RECORD)]
            text = {"steps": list(map(" ".join, steps)), "ingredients": [step[0] for step in steps]}
            manifest.write(json.dumps({"id": record_id, "images": [image_path], **text}) + "\n")


def profile_run(directory, config_path):
    """Return (seconds, peak RSS in GB) for each step and for the whole run."""
    command = ["diptych", "run", directory, "--name=scale", f"--config={config_path}"]
    rss_samples = [0.0]
    step_results = {}
    log_lines = []
    start_time = time.perf_counter()
    process = psutil.Popen(command, env=build_environment(directory), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

    def sample_memory():
        with suppress(psutil.NoSuchProcess):
            while process.poll() is None:
                rss_samples.append(process.memory_info().rss / 1e9)
                time.sleep(0.05)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(sample_memory)
        step_start_index = 0
        for line in map(bytes.decode, process.stderr):
            log_lines.append(line)
            if match := re.match(r"(\w+): done in ([\d.]+) s", line):
                step_results[match[1]] = (float(match[2]), max(rss_samples[step_start_index:]))
                step_start_index = len(rss_samples) - 1
    if process.wait():
        raise SystemExit("".join(log_lines))
    return {**step_results, "the whole run": (time.perf_counter() - start_time, max(rss_samples))}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--records", type=int, nargs="+", default=[10_000, 100_000])
    record_counts = parser.parse_args().records
    print(describe_hardware(), end="\n\n", flush=True)
    runs = []
    with tempfile.TemporaryDirectory() as encoder_directory:
        encoders = tiny_models.write_tiny_encoders(Path(encoder_directory), patch_size=32, hidden_size=768)
        config_path = Path(encoder_directory, "config.yaml")
        config_path.write_text(json.dumps({"encoders": encoders | {"image_size": 32}, **CONFIG_OVERRIDES}))
        for record_count in record_counts:
            with tempfile.TemporaryDirectory() as directory:
                write_dataset(Path(directory), record_count)
                runs.append(profile_run(Path(directory), config_path))
    print("| Step |", *(f"{record_count:,} records |" for record_count in record_counts))
    print("|---" * (len(record_counts) + 1) + "|")
    for step in runs[0]:
        print(f"| {step} |", *("{:.1f} s, {:.1f} GB |".format(*run[step]) for run in runs))


if __name__ == "__main__":
    main()

"""Requests per second from `diptych serve`, against `mlflow models serve` on the stock SigLIP encoder in fp32.

The baseline is a pyfunc model that embeds a query with transformers and scans as many vectors with NumPy. It runs only
SigLIP, so it does less than Diptych does. Both get the same queries, each a record of DATA, and return ids and scores.
"""

import base64
import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from timing import print_row

from diptych.data.images.decoding import read_image_bytes
from rows.pipeline import get_or_train_version

CLIENT_COUNT = 16
STOCK_MODEL = """
import base64, io
import mlflow, numpy as np, torch
from PIL import Image
from transformers import AutoModel, AutoProcessor

class Stock(mlflow.pyfunc.PythonModel):
    def load_context(self, context):
        name = context.model_config["encoder"]
        record_count = context.model_config["records"]
        self.model = AutoModel.from_pretrained(name).eval()
        self.processor = AutoProcessor.from_pretrained(name)
        width = self.model.config.vision_config.hidden_size
        self.index = np.random.default_rng(0).standard_normal((record_count, width), np.float32)

    @torch.inference_mode()
    def predict(self, context, model_input, params=None):
        query = model_input["query"][0]
        if "images" in query:
            images = [Image.open(io.BytesIO(base64.b64decode(image))).convert("RGB") for image in query["images"]]
            output = self.model.get_image_features(**self.processor(images=images, return_tensors="pt"))
        else:
            texts = [text.lower() for text in query.get("steps") or [query["text"]]]
            padding = {"padding": "max_length", "max_length": 64, "truncation": True}
            tokens = self.processor(text=texts, return_tensors="pt", **padding)
            output = self.model.get_text_features(**tokens)
        scores = self.index @ output.pooler_output.mean(0).numpy()
        return [{"results": [{"id": str(row), "score": float(scores[row])} for row in np.argsort(-scores)[:10]]}]

mlflow.models.set_model(Stock())
"""


@contextmanager
def run_server(*command):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = subprocess.Popen([*command, f"--port={port}"], stdout=subprocess.DEVNULL, start_new_session=True)
    try:
        while process.poll() is None:
            with suppress(OSError):
                connection = http.client.HTTPConnection("127.0.0.1", port)
                connection.request("GET", "/ready" if command[0] == "diptych" else "/health")
                if connection.getresponse().status == 200:
                    break
            time.sleep(0.5)
        yield port
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def run_load_test(port, path, bodies, client_count, seconds):
    """Run closed-loop clients for `seconds`. Return the requests per second and the median latency in seconds."""
    body_cycle = itertools.cycle(bodies)
    start_time = time.perf_counter()

    def run_client(_):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        latencies = []
        while (request_time := time.perf_counter()) < start_time + seconds:
            connection.request("POST", path, next(body_cycle), {"Content-Type": "application/json"})
            response = connection.getresponse()
            content = response.read()
            if content.count(b'"score"') != 10:
                raise RuntimeError(f"Expected 10 results from {path}, got status {response.status}: {content[:500]!r}")
            latencies.append(time.perf_counter() - request_time)
        return latencies

    with ThreadPoolExecutor(client_count) as pool:
        latencies = np.concatenate(list(pool.map(run_client, range(client_count))))
    return len(latencies) / (time.perf_counter() - start_time), np.median(latencies)


def run_benchmark(options):
    import mlflow

    version, records = get_or_train_version(options)
    records = records[:1000]
    seconds = options.select_by_size(1, 5, 15)
    client_count = options.select_by_size(2, CLIENT_COUNT, CLIENT_COUNT)
    queries = {
        "text": [{"steps": record.steps} if record.steps else {"text": record.text} for record in records],
        "images": [
            {"images": [base64.b64encode(read_image_bytes(image)).decode() for image in record.images]}
            for record in records
        ],
    }

    def measure_endpoint(port, path, build_body):
        results = {}
        for modality, modality_queries in queries.items():
            bodies = [json.dumps(build_body(query)).encode() for query in modality_queries]
            run_load_test(port, path, bodies[::-1], 2, seconds / 10)  # Warm-up.
            results[modality] = run_load_test(port, path, bodies, client_count, seconds)
        return results

    with run_server("diptych", "serve", str(version)) as port:
        diptych_results = measure_endpoint(port, "/search", lambda query: {**query, "content": False})
    with tempfile.TemporaryDirectory() as directory:
        code_path = Path(directory, "model.py")
        code_path.write_text(STOCK_MODEL)
        model_uri = f"{directory}/model"
        model_config = {"encoder": version.config.encoders.siglip.partition("@")[0], "records": len(records)}
        mlflow.pyfunc.save_model(model_uri, python_model=str(code_path), model_config=model_config, pip_requirements=[])
        with run_server("mlflow", "models", "serve", f"--model-uri={model_uri}", "--env-manager=local") as port:
            stock_results = measure_endpoint(
                port, "/invocations", lambda query: {"dataframe_records": [{"query": query}]}
            )
    for modality in queries:
        rate, latency = diptych_results[modality]
        stock_rate, stock_latency = stock_results[modality]
        title = f"HTTP search by {modality}, {client_count} clients, {options.data[0].name}"
        notes = f"median latency {1000 * latency:,.0f} ms against {1000 * stock_latency:,.0f} ms"
        print_row(title, 1 / rate, "`mlflow models serve`, stock fp32", 1 / stock_rate, 3, notes, item_count=1)

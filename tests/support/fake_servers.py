"""Fake loopback servers for the Kubeflow Pipelines API, Kubeflow Trainer and webhooks."""

import email
import json
import os
import re
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType
from urllib.parse import parse_qsl, urlsplit

import yaml
from google.protobuf.json_format import ParseDict
from kfp.pipeline_spec import pipeline_spec_pb2
from kfp_server_api import models


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def parse_request_body(content, headers):
    """Return the parsed JSON body, or the bytes of the first file in a multipart body."""
    if headers.get_content_maintype() != "multipart":
        return json.loads(content or "null")
    message = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + content)
    return message.get_payload(0).get_payload(decode=True)


@contextmanager
def run_fake_server(handle_request):
    """Yield the URL of a server that calls handle_request(method, path, query, body, headers) -> (status, document)."""

    class Handler(BaseHTTPRequestHandler):
        def send_json_response(self):
            url = urlsplit(self.path)
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                query = dict(parse_qsl(url.query))
                body = parse_request_body(content, self.headers)
                status, document = handle_request(self.command, url.path, query, body, self.headers)
            except Exception as error:
                status = 400
                document = {"message": repr(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        do_GET = do_POST = do_DELETE = send_json_response

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def check_model(document, type_name):
    """Assert that `document` matches the client's generated API model: no unknown field, type or enum value."""
    if list_match := re.fullmatch(r"list\[(.+)]", type_name):
        for item in document:
            check_model(item, list_match[1])
    elif model := getattr(models, type_name, None):
        if hasattr(model, "allowable_values"):
            assert document in model.allowable_values, (document, type_name)
            return
        types = {model.attribute_map[name]: type_name for name, type_name in model.openapi_types.items()}
        for key, value in document.items():
            check_model(value, types[key])
    elif type_name in ("str", "bool"):
        # The API accepts a 64-bit integer as a number, although it returns one as a string.
        assert isinstance(document, bool if type_name == "bool" else str | int), (document, type_name)


class FakeKubeflowApi:
    """An in-memory Kubeflow Pipelines API. From the second poll of a run on, `finish(run)` returns its state.

    tests/cluster/test_fake_api.py compares its responses with those of a real server.

    Attributes:
        version: The `tag_name` that the health endpoint reports.
        stored: The resources, by kind and then by id.
        deletions: The query parameters of each DELETE request.
        max_enabled_count: The largest number of recurring runs that were enabled at the same time.
    """

    # Each kind's id field and model name.
    KINDS = MappingProxyType(
        {
            "experiments": ("experiment_id", "Experiment"),
            "pipelines": ("pipeline_id", "Pipeline"),
            "versions": ("pipeline_version_id", "PipelineVersion"),
            "runs": ("run_id", "Run"),
            "recurringruns": ("recurring_run_id", "RecurringRun"),
        }
    )

    def __init__(self, token=None):
        self.token = token
        self.version = "2.18.3"
        self.finish = lambda run: {"state": "SUCCEEDED"}
        self.stored = {kind: {} for kind in self.KINDS}
        self.deletions = []
        self.max_enabled_count = 0

    def __call__(self, method, path, query, body, headers):
        if self.token and headers.get("Authorization") != f"Bearer {self.token}":
            return 401, {"message": "Unauthenticated."}
        path_pattern = r"/apis/v2beta1/(?:pipelines/([\w-]+)/)?(\w+)(?:/([\w-]+))?(?::(\w+))?"
        pipeline_id, kind, key, action = re.fullmatch(path_pattern, path).groups()
        if kind == "healthz":
            return 200, {"tag_name": self.version, "multi_user": False, "pipeline_store": "database"}
        if key in ("upload", "upload_version"):
            return self._upload_pipeline(query, body)
        if not key and method == "GET":
            return 200, self._list_resources(kind, query, pipeline_id)
        if not key:
            check_model(body, f"V2beta1{self.KINDS[kind][1]}")
            return 200, self._create_resource(kind, body)
        resource = self.stored[kind].get(key)
        if resource is None:
            return 404, {"code": 5, "message": f"{key} not found"}
        if method == "DELETE":
            self.deletions.append(query)
            del self.stored[kind][key]
            return 200, {}
        if action:
            self._apply_action(resource, action)
            return 200, {}
        if kind == "runs":
            # A terminated run ends as FAILED, never as CANCELED.
            next_states = {"PENDING": "RUNNING", "CANCELING": "FAILED"}
            state = next_states.get(resource["state"])
            resource.update({"state": state} if state else self.finish(resource))
        check_model(resource, f"V2beta1{self.KINDS[kind][1]}")
        return 200, resource

    def get_pipeline_spec(self, run):
        """Return the inline spec of a run or a recurring run, or that of the pipeline version that it references."""
        if reference := run.get("pipeline_version_reference"):
            return self.stored["versions"][reference["pipeline_version_id"]]["pipeline_spec"]
        return run["pipeline_spec"]

    def _apply_action(self, resource, action):
        if action == "terminate":
            resource["state"] = "CANCELING"
            return
        resource["status"] = {"enable": "ENABLED", "disable": "DISABLED"}[action]
        enabled_count = sum(item["status"] == "ENABLED" for item in self.stored["recurringruns"].values())
        self.max_enabled_count = max(self.max_enabled_count, enabled_count)

    def _list_resources(self, kind, query, pipeline_id):
        items = [item for item in self.stored[kind].values() if not pipeline_id or item["pipeline_id"] == pipeline_id]
        for predicate in json.loads(query.get("filter", "{}")).get("predicates", ()):
            expected = predicate.get("stringValue", predicate.get("string_value"))
            items = [item for item in items if item[predicate["key"]] == expected]
        # The server omits empty fields.
        if not items:
            return {}
        # One item per page, so that a client that ignores pagination fails.
        start = int(query.get("page_token") or 0)
        list_field = {"recurringruns": "recurringRuns", "versions": "pipeline_versions"}.get(kind, kind)
        response = {list_field: items[start : start + 1], "total_size": len(items)}
        if start + 1 < len(items):
            response["next_page_token"] = str(start + 1)
        check_model(response, f"V2beta1List{self.KINDS[kind][1]}sResponse")
        return response

    def _upload_pipeline(self, query, package):
        """Store a pipeline version. Without the `pipelineid` parameter, first store a pipeline of the same name."""
        names = {"name": query["name"], "display_name": query.get("display_name", query["name"])}
        pipeline_id = query.get("pipelineid")
        siblings = self.stored["versions" if pipeline_id else "pipelines"].values()
        if any(item["name"] == query["name"] and pipeline_id in (None, item["pipeline_id"]) for item in siblings):
            return 409, {"error_message": f"The name {query['name']} already exists."}
        pipeline = self.stored["pipelines"][pipeline_id] if pipeline_id else self._store_resource("pipelines", names)
        pipeline_spec, platform_spec = yaml.load_all(package, yaml.CSafeLoader)
        spec = {"pipeline_spec": pipeline_spec, "platform_spec": platform_spec}
        fields = {**names, "pipeline_id": pipeline["pipeline_id"], "pipeline_spec": spec}
        version = self._store_resource("versions", fields)
        return 200, version if pipeline_id else pipeline

    def _create_resource(self, kind, body):
        if kind == "experiments":
            return self._store_resource(kind, body)
        assert body["experiment_id"] in self.stored["experiments"]
        spec = self.get_pipeline_spec(body)
        ParseDict(spec["platform_spec"], pipeline_spec_pb2.PlatformSpec())
        declared_parameters = parse_pipeline_spec({"pipeline_spec": spec}).root.input_definitions.parameters
        assert body["runtime_config"]["parameters"].keys() == set(declared_parameters)
        if kind == "runs":
            return self._store_resource(kind, body | {"state": "PENDING"})
        assert len(body["trigger"]["cron_schedule"]["cron"].split()) == 6
        return self._store_resource(kind, body | {"status": f"{body['mode']}D"})

    def _store_resource(self, kind, fields):
        key = str(uuid.uuid4())
        self.stored[kind][key] = fields | {self.KINDS[kind][0]: key}
        return self.stored[kind][key]


def parse_pipeline_spec(run):
    return ParseDict(run["pipeline_spec"]["pipeline_spec"], pipeline_spec_pb2.PipelineSpec())


class FakeTrainerApi:
    """Starts a TrainJob's nodes as processes, each with its own home directory and the variables that Trainer sets."""

    def __init__(self, directory):
        self.directory = directory
        self.jobs = []
        self.nodes = {}

    def __call__(self, method, path, query, body, headers):
        name = re.fullmatch(r"/apis/trainer.kubeflow.org/v1alpha1/namespaces/team/trainjobs/?(.*)", path)[1]
        if method == "POST":
            check_train_job(body)
            self.jobs.append(body)
            self.nodes[body["metadata"]["name"]] = list(self._start_nodes(body["spec"]["trainer"]))
            return 201, body
        if name not in self.nodes:
            return 404, {}
        if method == "DELETE":
            del self.nodes[name]
            return 200, {}
        exit_codes = [node.wait(300) for node in self.nodes[name]]
        condition = {
            "type": "Failed" if any(exit_codes) else "Complete",
            "status": "True",
            "message": f"exit codes {exit_codes}",
        }
        return 200, {"status": {"conditions": [condition]}}

    def _start_nodes(self, trainer):
        torchrun_variables = {
            "PET_NNODES": trainer["numNodes"],
            "PET_NPROC_PER_NODE": trainer["numProcPerNode"],
            "PET_MASTER_ADDR": "127.0.0.1",
            "PET_MASTER_PORT": find_free_port(),
        }
        for rank in range(trainer["numNodes"]):
            environment = {
                **os.environ,
                **{variable["name"]: variable["value"] for variable in trainer["env"] if "value" in variable},
                **{name: str(value) for name, value in torchrun_variables.items()},
                "PET_NODE_RANK": str(rank),
                "DIPTYCH_HOME": str(self.directory / f"node-{len(self.jobs)}-{rank}"),
                "PATH": os.pathsep.join([sys.prefix + "/bin", os.environ["PATH"]]),
            }
            yield subprocess.Popen(trainer["command"], env=environment)


def check_train_job(job):
    from kubeflow_trainer_api.models import TrainerV1alpha1TrainJob

    # The model drops fields that it does not know, so an unknown field makes the round trip differ.
    assert TrainerV1alpha1TrainJob.from_dict(job).to_dict() == job

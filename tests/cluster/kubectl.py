"""kubectl calls in one namespace, and polling."""

import json
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass

DEFAULT_TIMEOUT_SECONDS = 1800
POLL_INTERVAL_SECONDS = 5


def wait_until(get_value, description, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
    """Poll `get_value` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := get_value()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Timed out after {timeout_seconds} s waiting for {description}.")
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


@dataclass(frozen=True)
class Kubectl:
    context: str
    namespace: str

    def build_command(self, *arguments):
        return ["kubectl", f"--context={self.context}", f"--namespace={self.namespace}", *map(str, arguments)]

    def run_command(self, *arguments, stdin=None):
        """Run kubectl and return its stdout."""
        command = self.build_command(*arguments)
        result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(f"{' '.join(command)} exited with {result.returncode}: {result.stderr}")
        return result.stdout

    def list_resources(self, kind, selector=""):
        """Return the resources of `kind` that match the label `selector`, oldest first."""
        items = json.loads(self.run_command("get", kind, f"--selector={selector}", "--output=json"))["items"]
        return sorted(items, key=lambda item: item["metadata"]["creationTimestamp"])

    @contextmanager
    def create_resources(self, *manifests):
        """Create `manifests`, and delete them on exit."""
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        try:
            self.run_command("create", "--filename=-", stdin=document)
            yield
        finally:
            self.run_command("delete", "--filename=-", "--ignore-not-found", "--wait=false", stdin=document)

    @contextmanager
    def advertise_resource(self, node_name, resource_name):
        """Give a node one unit of an extended resource, as a device plugin would, and remove it on exit."""

        def patch_capacity(quantity):
            patch = {"status": {field: {resource_name: quantity} for field in ("capacity", "allocatable")}}
            self.run_command("patch", "node", node_name, "--subresource=status", f"--patch={json.dumps(patch)}")

        patch_capacity("1")
        try:
            yield
        finally:
            patch_capacity(None)


def build_manifest(kind, name, **fields):
    """Return the manifest of a core/v1 resource."""
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"diptych-test": name}}, **fields}

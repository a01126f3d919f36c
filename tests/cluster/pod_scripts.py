"""Programs that the suite runs inside the cluster, as `python3 -c SOURCE COMMAND ARGUMENT...`."""

import json
import select
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])).decode(), flush=True)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def serve_webhook(port):
    """Print each POST request's body as one line."""
    HTTPServer(("", int(port)), WebhookHandler).serve_forever()


def send_search(url, token):
    """Return the `version` and `result_count` of one search, or its `error`."""
    headers = {"Host": "diptych-search", "Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    body = json.dumps({"text": "A cystic nodule. Chop the onion.", "k": 3}).encode()
    try:
        with urlopen(Request(f"{url}/search", body, headers), timeout=60) as response:
            document = json.load(response)
    except OSError as error:
        return {"error": repr(error)}
    return {"version": document["version"], "result_count": len(document["results"])}


def print_searches(token, *urls):
    """Print the result of one search at each URL."""
    print(json.dumps([send_search(url, token) for url in urls]))


def search_until_eof(token, url):
    """Search on a new connection five times a second until stdin is closed, then print all results."""
    results = [send_search(url, token)]
    print("started", flush=True)
    while not select.select([sys.stdin], [], [], 0.2)[0]:
        results.append(send_search(url, token))
    print(json.dumps(results))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

"""moto's S3 server on loopback, with faults that a test or a benchmark can switch on.

with running() as s3:
    url = s3.put(folder)             # s3://<a new bucket>
    s3.set(delay=0.05, drop=3)       # and the counts start again
    shards.read(f"{url}/*.tar", storage_options=s3.options)
    s3.counts()                      # {"requests": ..., "bytes": ..., "most_at_once": ...}
"""

import contextlib
import itertools
import json
import logging
import os
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

SECRET = "dummy-secret-of-the-tests"


class Client:
    def __init__(self, port):
        import s3fs

        self._port, self._buckets = port, itertools.count()
        self.options = {
            "endpoint_url": f"http://127.0.0.1:{port}",
            "key": "dummy-key",
            "secret": SECRET,
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        self.system = s3fs.S3FileSystem(**self.options)

    def put(self, folder):
        """Copies a folder's files to a new bucket, and returns its URL."""
        self.system.mkdir(bucket := f"bucket-{next(self._buckets)}")
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        for path in paths:
            self.write(f"{bucket}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return f"s3://{bucket}"

    def write(self, url, data):
        self.system.pipe_file(url, data)

    def set(self, *, delay=0, drop=0, refuse=False):
        """Adds `delay` seconds to each request, breaks off the next `drop` downloads half way, and
        answers 403 if `refuse`."""
        self._ask("PUT", json.dumps({"delay": delay, "drop": drop, "refuse": refuse}))

    def counts(self):
        """Since the last `set`. `bytes` are those of objects that were sent."""
        return self._ask("GET")

    def _ask(self, method, body=None):
        with contextlib.closing(HTTPConnection("127.0.0.1", self._port, timeout=60)) as link:
            link.request(method, "/_faults", body)
            return json.load(link.getresponse())


@contextlib.contextmanager
def running():
    command = [sys.executable, "-P", __file__]
    with (
        mock.patch.dict(os.environ, AWS_EC2_METADATA_DISABLED="true", no_proxy="127.0.0.1"),
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
    ):
        try:
            yield Client(int(server.stdout.readline()))
        finally:
            server.kill()


def serve():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server
    from werkzeug.wrappers import Request, Response

    store, lock = create_backend_app("s3"), threading.Lock()
    faults, counts, waiting = {"delay": 0, "drop": 0, "refuse": False}, {}, set()

    @Request.application
    def answer(request):
        if request.path == "/_faults":
            if request.method == "PUT":
                faults.update(json.loads(request.data))
                counts.clear()
            return Response(json.dumps({"requests": 0, "bytes": 0, "most_at_once": 0} | counts))
        waiting.add(threading.get_ident())
        time.sleep(faults["delay"])
        with lock:
            counts["requests"] = counts.get("requests", 0) + 1
            counts["most_at_once"] = max(counts.get("most_at_once", 0), len(waiting))
            waiting.remove(threading.get_ident())
            if faults["refuse"]:  # as S3 does, it quotes what it was given
                error = f"<Error><Code>AccessDenied</Code><Message>{SECRET}</Message></Error>"
                return Response(error, 403)
            response = Response.from_app(store, request.environ, buffered=True)
            if request.method == "GET" and "ETag" in response.headers:
                body = response.get_data()
                if faults["drop"]:
                    faults["drop"] -= 1
                    response.response = [body := body[: len(body) // 2]]
                counts["bytes"] = counts.get("bytes", 0) + len(body)
        return response

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, answer, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()  # which ends with the process that started this one


if __name__ == "__main__":
    serve()

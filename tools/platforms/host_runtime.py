"""A pytest plugin that stands in for onnxruntime, which crashes under QEMU.

Models run in the real one, in this file as a program of the host's own Python, which QEMU does not emulate.
"""

import os
import pickle
import subprocess
import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

SessionOptions = SimpleNamespace
GraphOptimizationLevel = SimpleNamespace(ORT_DISABLE_ALL="ORT_DISABLE_ALL")


@cache
def _server() -> subprocess.Popen[bytes]:
    command = [os.environ["PYKERNELS_HOST_PYTHON"], "-I", __file__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


class InferenceSession:
    def __init__(self, model: bytes, options: SimpleNamespace | None = None) -> None:
        self.model, self.level = model, getattr(options, "graph_optimization_level", "ORT_ENABLE_ALL")

    def run(self, names: list[str] | None, feeds: dict[str, Any]) -> Any:
        requests, replies = _server().stdin, _server().stdout
        assert requests
        assert replies
        pickle.dump((self.model, self.level, names, feeds), requests)
        requests.flush()
        if isinstance(reply := pickle.load(replies), Exception):
            raise reply
        return reply


def pytest_configure() -> None:
    sys.modules["onnxruntime"] = sys.modules[__name__]


def pytest_unconfigure() -> None:
    if _server.cache_info().currsize:
        _server().communicate()


def serve() -> None:
    import onnxruntime

    while True:
        try:
            model, level, names, feeds = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        try:
            reply = onnxruntime.InferenceSession(model, options).run(names, feeds)
        except Exception as error:  # its own classes do not exist on the other side
            reply = RuntimeError(str(error))
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()

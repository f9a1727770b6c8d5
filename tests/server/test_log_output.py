"""The server goes on, whatever becomes of its log."""

import logging
import os
import re
import socket
import subprocess
import sys

import pytest

from ortgen.server.log_output import BackgroundHandler
from support.server import Endpoint
from support.system import terminate


@pytest.mark.parametrize("reader", ["idle", "gone"])
def test_a_parent_that_stops_reading_holds_nothing_up(served_model, reader):
    command = [sys.executable, "-m", "ortgen", "serve", served_model, "--port", "0", "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            server = Endpoint(int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1]))
            if reader == "gone":
                process.stdout.close()
            for _ in range(200):  # Their lines are twice what a pipe holds.
                assert server.fetch("GET", "/" + "%21" * 200)[0] == 404
            for _ in range(150):  # Each is logged as a warning.
                with socket.create_connection(("127.0.0.1", server.port), 60) as client:
                    client.sendall(b"Not HTTP\r\n\r\n")
                    assert client.recv(12) == b"HTTP/1.1 400"
            assert server.fetch("GET", "/health")[0] == 200
            terminate(process)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_the_log_says_how_many_lines_it_dropped():
    def log(text):
        handler.handle(logging.makeLogRecord({"msg": text}))

    read_end, write_end = os.pipe()
    with os.fdopen(read_end) as output, os.fdopen(write_end, "w") as stream:
        handler = BackgroundHandler(stream)
        for number in range(6000):
            log(f"{number:099}")
        lines = [output.readline() for _ in range(1000)]
        log("last")
        lines += iter(output.readline, "last\n")
        handler.close()
    dropped = [int(found[1]) for line in lines if (found := re.match(r"\((\d+) lines were dropped", line))]
    assert dropped and len(lines) - len(dropped) + sum(dropped) == 6000

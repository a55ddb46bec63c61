"""`regie dev` in a folder, driven as a user drives it."""

import re
import signal
import subprocess

import psutil

from regie.runtime import children
from tests.support.api import Api
from tests.support.fleet import clean_environment
from tests.support.ports import free_port
from tests.support.waiting import eventually


class Dev:
    def __init__(self, folder, *arguments, regie=children.REGIE, port=None, **variables):
        self.folder, self.regie, self.port = folder, regie, port or free_port()
        self._environment = clean_environment() | {"no_proxy": "127.0.0.1"} | variables
        self._output = folder / f"dev-{self.port}.log"
        command = [*regie, "dev", *arguments, "--port", str(self.port)]
        with self._output.open("wb") as output:
            self.process = children.spawn(command, cwd=folder, env=self._environment, stdout=output, stderr=output)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        children.stop(self.process)
        print(self.output)

    @property
    def output(self):
        return self._output.read_text()

    def says(self, text, times=1):
        def said():
            assert self.process.poll() is None, self.output
            return self.output.count(text) >= times

        eventually(said, timeout=90)
        return self

    def ready(self):
        return self.says("curl -N")

    @property
    def key(self):
        return re.search(r"API key +(\S+)", self.output)[1]

    def api(self):
        return Api(f"http://127.0.0.1:{self.port}", self.key)

    def paste_curl_line(self):
        return self._run("/bin/sh", "-c", re.search(r"curl -N .*", self.output)[0])

    def command(self, *arguments):
        """What another `regie` command prints, in the same folder."""
        return self._run(*self.regie, *arguments)

    def _run(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def press_ctrl_c(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)

    def family(self):
        """Its living processes, known by their folder, so that orphans count too."""
        return [
            process
            for process in psutil.process_iter(["cwd"])
            if f"{process.info['cwd']}/".startswith(f"{self.folder}/")
        ]

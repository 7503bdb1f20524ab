"""Hosts for deployment tests. Whatever one starts ends with it."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil

from healsplit_flwr.runtime.workspace import private_environment

PATIENCE = 900


def wait_for(condition, what, pause=0.5):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def events(log, event):
    """The main server's complete log lines about `event`."""
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [entry for line in lines if line.startswith("{") and (entry := json.loads(line))["event"] == event]


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


class Host:
    """A home folder on this machine's loopback, in which shell commands run."""

    def __init__(self, home):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.bundle = home, home / "healsplit"
        self.environment = private_environment(home) | {"OMP_NUM_THREADS": "1"}
        self._started = []

    def start(self, script, log):
        """Run `script` in the background, with its output in the file `log` of the home folder."""
        with (self.home / log).open("ab") as output:
            process = subprocess.Popen(
                self._command(script),
                cwd=self.home,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._started.append(process)
        return process

    def attempt(self, script):
        """Return the exit status and the output."""
        log = f"command-{len(self._started)}.log"
        status = self.start(script, log).wait(PATIENCE)
        return status, (self.home / log).read_text()

    def run(self, script):
        status, output = self.attempt(script)
        assert status == 0, f"{script}\n{output}"
        return output

    def close(self):
        for process in self._started:
            if process.poll() is None:
                kill_tree(psutil.Process(process.pid))
                process.wait()

    def _command(self, script):
        return ["bash", "-ec", script]


class IsolatedHost(Host):
    """A host with a network, mounts and processes of its own. They end when the test's process does."""

    def __init__(self, home):
        super().__init__(home)
        # bash is the namespace's init: it reaps orphans for as long as cat's input is open.
        isolate = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._keeper = subprocess.Popen(
            [*isolate, "bash", "-ec", "ip link set lo up; echo up; cat; exit"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._keeper.stdout.readline() == b"up\n"
        (self.init,) = psutil.Process(self._keeper.pid).children()

    def ip(self, arguments):
        subprocess.run(["nsenter", "-t", str(self.init.pid), "--net", "ip", *arguments.split()], check=True)

    def view(self, path):
        """`path` as this host sees it, through its own mounts."""
        return type(path)(f"/proc/{self.init.pid}/root{path}")

    def processes(self, program, *words):
        """Those that run `program`, with `words` among their arguments."""
        found, roots = [], [self.init, *(psutil.Process(p.pid) for p in self._started if p.poll() is None)]
        for process in [process for root in roots for process in root.children(recursive=True)]:
            with suppress(psutil.Error):
                line = process.cmdline()
                if any(word.endswith(f"/{program}") for word in line[:2]) and set(words) <= set(line):
                    found.append(process)
        return found

    def close(self):
        self._keeper.communicate()
        super().close()

    def _command(self, script):
        enter = ["nsenter", "-t", str(self.init.pid), "--net", "--mount", "--pid", f"--wdns={self.home}"]
        return [*enter, *super()._command(script)]


def can_isolate():
    probe = "unshare --net --mount --pid --fork ip link add name one type veth peer name two"
    return os.geteuid() == 0 and subprocess.run(probe, shell=True, capture_output=True).returncode == 0


class Network:
    """Hosts on one switch, which is itself in a namespace. Nothing leads out."""

    def __init__(self, folder, names):
        self._folder, self._names = folder, list(names)
        self._stack = ExitStack()
        self._switch = self._new_host("switch")
        self._switch.ip("link add name switch up type bridge")
        table = ["127.0.0.1 localhost", *(f"{self._address(name)} {name}.example.org" for name in names)]
        (folder / "hosts").write_text("\n".join(table) + "\n")

    def join(self, name):
        host = self._new_host(name)
        self._switch.ip(f"link add name {name} type veth peer name eth0 netns {host.init.pid}")
        self._switch.ip(f"link set dev {name} master switch up")
        host.ip(f"address add {self._address(name)}/24 dev eth0")
        host.ip("link set dev eth0 up")
        host.run(f"mount --bind {self._folder / 'hosts'} /etc/hosts")
        return host

    def cut(self, name):
        """Packets vanish, and neither end is told."""
        self._switch.ip(f"link set dev {name} nomaster")

    def repair(self, name):
        self._switch.ip(f"link set dev {name} master switch")

    def close(self):
        self._stack.close()

    def _address(self, name):
        return f"192.0.2.{self._names.index(name) + 1}"

    def _new_host(self, name):
        host = IsolatedHost(self._folder / name)
        self._stack.callback(host.close)
        return host

"""The machine that build_guest.sh makes, under qemu: emulated, with no network device, and on a
disk whose changes are thrown away."""

import base64
import re
import shlex
import socket
import subprocess
import tarfile
import time

from harness import REPOSITORY

IMAGE = REPOSITORY / "out/guest"
PATIENCE_S = 300


class Guest:
    def __init__(self, folder, files):
        """`files` appear in the guest's /srv."""
        with tarfile.open(folder / "files.tar", "w") as archive:
            for path in files:
                archive.add(path, path.name)
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE_S)
        options = f"""-nodefaults -display none -nic none -accel tcg -m 1024 -snapshot
            -kernel {IMAGE}/vmlinuz -initrd {IMAGE}/initrd.img
            -append 'root=/dev/vda rw console=ttyS0 quiet mitigations=off'
            -drive file={IMAGE}/disk,format=raw,if=virtio
            -drive file={folder}/files.tar,format=raw,if=virtio -device virtio-rng-pci
            -serial file:{folder}/console.log
            -chardev socket,id=shell,fd={theirs.fileno()} -serial chardev:shell"""
        command = ["setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", *shlex.split(options)]
        with theirs:
            self._qemu = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self._read_until(r"up\n")
        self.run("tar -C /srv -xf /dev/vdb; chmod -R a+rX /srv")

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._socket.close()

    def _read_until(self, pattern):
        text = b""
        while not (match := re.search(pattern + r"\Z", text.decode(errors="replace"), re.DOTALL)):
            piece = self._socket.recv(65536)
            assert piece, "qemu has ended"
            text += piece
        return match

    def run(self, script, status=0):
        """Runs it as root under `bash -e`, and returns its output."""
        encoded = base64.b64encode(script.encode()).decode()
        line = f'bash -ec "$(base64 -d <<<{encoded})" </dev/null 2>&1; echo "@end $?"\n'
        self._socket.sendall(line.encode())
        output, found = self._read_until(r"\A(.*)@end (\d+)\n").groups()
        print(f"# {script}\n{output}")
        assert status in (None, int(found)), f"{script} ended with {found}:\n{output}"
        return output.strip()

    def write(self, path, text):
        self.run(f"install -Dm644 /dev/stdin {path} <<<{shlex.quote(text)}")

    def wait_for(self, script, pattern):
        """Runs the script until its output matches, and returns the match."""
        give_up = time.monotonic() + PATIENCE_S
        while not (match := re.search(pattern, self.run(script, status=None))):
            assert time.monotonic() < give_up, f"gave up waiting for {pattern} from {script}"
            time.sleep(1)
        return match

    def reboot(self):
        self._socket.sendall(b"systemctl reboot\n")
        self._read_until(r"up\n")

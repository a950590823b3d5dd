"""SSH keys and certificates, as ssh-keygen makes them."""

import subprocess
import uuid


class Key:
    """A new key pair in files."""

    def __init__(self, folder, kind="ed25519", passphrase=""):
        self.file = folder / f"key-{uuid.uuid4().hex[:8]}"
        self.public_file = self.file.with_suffix(".pub")
        self.certificate = folder / f"{self.file.name}-cert.pub"
        size = ["-b", "2048"] if kind == "rsa" else []
        _keygen("-t", kind, *size, "-a", "2", "-N", passphrase, "-C", "", "-f", self.file)
        self.public = self.public_file.read_text().strip()
        self.fingerprint = _keygen("-l", "-f", self.public_file).split()[1]
        self.short = f"{self.public.split()[0]} {self.fingerprint}"

    def sign(self, key, name, *, host=False, valid="-5m:+1d"):
        options = ["-h"] if host else []
        _keygen("-s", self.file, "-I", "test", "-n", name, "-V", valid, *options, key.public_file)
        return key


def _keygen(*arguments):
    command = ["ssh-keygen", "-q", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout

"""Reads from ssh's own logs why a login failed."""

import re
from collections.abc import Sequence

from remote_slurm.model.errors import ConfigError, RemoteSlurmError
from remote_slurm.transport.identity import refused
from remote_slurm.transport.link import Dropped, Rejected, Unreachable
from remote_slurm.transport.route import Route

_LOGGED_IN = re.compile(r"(?m)^(Authenticated to |debug1: Authentication succeeded)")
_CHATTER = re.compile(r"debug\d:|OpenSSH_|Authenticated |Transferred:|Bytes per second|\s*$")


def messages(log: str) -> list[str]:
    """The lines that ssh meant for a person."""
    return [line for line in log.splitlines() if not _CHATTER.match(line)]


def failure(route: Route, logs: Sequence[str], timed_out: float | None) -> RemoteSlurmError:
    """There is a log for each stop. The fault is at the first that we did not get into."""
    index = next((i for i, log in enumerate(logs) if not _LOGGED_IN.search(log)), len(logs) - 1)
    stop, log, said = route[index], logs[index], messages(logs[index])
    if "Bad configuration option: knownhostscommand" in "".join(logs):
        return ConfigError("a pin by fingerprint needs OpenSSH 8.5 or later. Pin the whole key.")
    if "Host key verification failed" in log:
        offered = None
        if found := re.search(r"Server host key: (\S+ \S+)", log):
            offered = found[1]
        elif found := re.search(r"Server host certificate: .* CA (\S+ \S+) valid", log):
            offered = f"a certificate signed by {found[1]}"
        if "REVOKED HOST KEY" in log:
            return stop.wrong_key(offered, "is revoked")
        if found := re.search(r"(?m)^Certificate invalid: ([^\r\n]*)", log):
            return stop.wrong_key(offered, f"is not valid ({found[1]})")
        return stop.wrong_key(offered)
    reason = "; ".join(said[-2:]).rstrip(".") or "ssh gave no reason"
    if re.search(r"Permission denied \(|Too many authentication failures", log):
        if "Server accepts key" in log and "partial success" not in log:
            reason += f". It knows the key, so check {stop.setting('passphrase_file')}"
        return refused(stop, reason)
    if "Unable to negotiate" in log:
        return Rejected(f"no key exchange with {stop.name}: {reason}. Nothing was run.")
    if index and (found := re.search(r"open failed: ([^\r\n]*)", logs[index - 1])):
        return Unreachable.at(stop.name, f"{route[index - 1].name} says: {found[1]}")
    if timed_out:
        return Unreachable.at(stop.name, f"no answer came within {timed_out:g} s")
    hung_up = re.search("Connection (closed|reset)|Broken pipe", reason)
    return (Dropped if hung_up else Unreachable).at(stop.name, reason)

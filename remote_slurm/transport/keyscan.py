"""Asks a host for its keys, for a person to verify. It is shown no identity and sent no command."""

import asyncio
from collections.abc import Collection

import asyncssh

from remote_slurm.config.ssh import Address, HostKey, SshSettings
from remote_slurm.transport.asyncssh_login import CLOSED, hang_up, log_in, no_answer
from remote_slurm.transport.route import ALGORITHMS, Route, address


def offered_keys(
    host: Address, via: Route, ssh: SshSettings, expected: Collection[str]
) -> list[HostKey]:
    """Best first. Each costs a connection, so the search ends at an expected fingerprint."""
    return asyncio.run(_offered_keys(host, via, ssh, expected))


async def _offered_keys(
    host: Address, via: Route, ssh: SshSettings, expected: Collection[str]
) -> list[HostKey]:
    options = asyncssh.SSHClientConnectionOptions(client_keys=None, **CLOSED)
    left, keys = dict(ALGORITHMS), list[HostKey]()
    jumps = await log_in(via, ssh)
    try:
        while left and not any(key.fingerprint in expected for key in keys):
            async with asyncio.timeout(ssh.connect_timeout):
                key = await asyncssh.get_server_host_key(
                    host.host,
                    host.port,
                    tunnel=jumps[-1] if jumps else None,
                    config=None,
                    options=options,
                    server_host_key_algs=[name for names in left.values() for name in names],
                )
            assert key
            keys.append(HostKey.parse(key.export_public_key().decode()))
            del left[keys[-1].type]
    except (OSError, UnicodeError, asyncssh.Error) as error:
        # A host with no key of the remaining types simply hangs up.
        if not keys:
            raise no_answer(address(host.host, host.port), error, ssh) from None
    finally:
        await hang_up(jumps)
    return keys

"""slurmrestd on the container cluster, and configurations that reach it."""

import time

import jwt

TUNNEL = {"url": "http://127.0.0.1:6820"}


def start_slurmrestd(cluster, *arguments):
    cluster.daemon("start", "slurmrestd", *arguments)
    cluster.wait_until("[ -S /run/slurmrestd/socket ]")
    cluster.sh("chmod 666 /run/slurmrestd/socket")
    (cluster.folder / "jwt.key").write_bytes(cluster.run("cat /etc/slurm/jwt_hs256.key").stdout)
    return cluster


def token(cluster, user="alice", seconds=600):
    now = int(time.time())
    claims = {"sun": user, "iat": now, "exp": now + seconds}
    return jwt.encode(claims, (cluster.folder / "jwt.key").read_bytes(), "HS256")


def without_ssh(cluster, port=None, **changes):
    """The sections for a cluster of which we have only the API. None drops a key of `rest`."""
    rest = {
        "url": f"http://127.0.0.1:{port or cluster.ports[6820]}",
        "tunnel": False,
        "user": "alice",
        "home": "/home/alice",
        "key_file": str(cluster.folder / "jwt.key"),
    }
    rest = {key: value for key, value in (rest | changes).items() if value is not None}
    return {"backend": "rest", "ssh": None, "rest": rest}


def with_ssh(**changes):
    return {"backend": "rest", "rest": TUNNEL | changes}

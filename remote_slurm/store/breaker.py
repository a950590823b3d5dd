"""The breaker, which stops recovery when many jobs fail together. It uses the cluster's clock."""

from remote_slurm.config.recovery import BreakerSettings
from remote_slurm.store import advice, events
from remote_slurm.store.database import Store

# Preemptions come in waves by design, and the others here say nothing about the cluster's health.
_FAILURES = """
    SELECT count(*) FROM attempts WHERE state = 'failed' AND ended_at > ? AND workflow IS NOT NULL
    AND cause NOT IN ('preempted', 'requeued', 'rejected', 'deadline')
    AND job_id NOT GLOB '*+[1-9]*'
"""


def why_open(store: Store) -> str | None:
    return store.get("recovery.breaker")


def test(store: Store, settings: BreakerSettings, latest: float, now: float) -> None:
    """Open it, or keep it open, if too many failed or hung in the window that ends at `latest`."""
    if not settings.failures:
        return
    with store.transaction():
        since = max(latest - settings.window, float(store.get("recovery.breaker_closed_at") or 0))
        count = store.execute(_FAILURES, [since])[0][0]
        hangs = [one for one in advice.pending(store) if one.is_for_hang]
        count += sum(one.decided_at.timestamp() > since for one in hangs)
        if count < settings.failures:
            return
        store.set("recovery.breaker_until", str(now + settings.cooldown))
        if not why_open(store):
            why = f"{count} attempts failed within {settings.window:g} s"
            store.set("recovery.breaker", why)
            message = (
                f"{why}, so recovery has stopped. It goes on after `remote-slurm resume`, "
                f"or {settings.cooldown:g} s after such failures end."
            )
            events.append(store, "recovery.breaker_opened", {"message": message})


def close(store: Store, why: str) -> bool:
    """Returns whether it was open."""
    with store.transaction():
        if not why_open(store):
            return False
        # The failures that opened it must not open it again.
        (newest,) = store.execute(
            "SELECT max(coalesce((SELECT max(ended_at) FROM attempts WHERE state = 'failed'), 0), "
            "coalesce((SELECT max(decided_at) FROM advice WHERE status = 'pending'), 0))"
        )[0]
        store.set("recovery.breaker_closed_at", str(newest))
        store.set("recovery.breaker", None)
        events.append(store, "recovery.breaker_closed", {"message": why})
        return True


def cool(store: Store, now: float) -> None:
    if why_open(store) and now >= float(store.get("recovery.breaker_until") or 0):
        close(store, "the breaker's cooldown has passed")

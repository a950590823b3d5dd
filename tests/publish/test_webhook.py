import base64
import json
import time
from email.utils import formatdate

import pytest

from remote_slurm.model.errors import ConfigError
from remote_slurm.publish.destination import Undelivered
from remote_slurm.publish.service import Publisher
from remote_slurm.publish.webhook import Webhook
from remote_slurm.store import cursors, events
from remote_slurm.store.database import open_store
from tests.ports import free_port
from tests.receiver import Receiver, is_signed
from tests.stores import add_jobs, configure
from tests.tls import authority

KEY = bytes(range(32))
SECRET = "whsec_" + base64.b64encode(KEY).decode()


async def deliver(folder, count=3, **hook):
    """Publish some events to one webhook, and return its lag."""
    hook = {key: str(v) if key.endswith("_file") else v for key, v in hook.items()}
    config = configure(folder, publish={"webhooks": [{"name": "hook", **hook}]})
    with open_store(config) as store:
        add_jobs(store, range(1, count + 1))
        await Publisher(config, store).once()
        return cursors.lag(store, "hook")


async def test_events_go_in_batches(tmp_path):
    with Receiver() as receiver:
        lag = await deliver(tmp_path, 5, url=receiver.url, batch_size=2)
    assert [len(json.loads(request.body)) for request in receiver.requests] == [2, 2, 1]
    assert receiver.requests[0].headers["content-type"] == "application/cloudevents-batch+json"
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 3
    assert (receiver.sequences, lag.delivered, lag.waiting) == ([1, 2, 3, 4, 5], 5, 0)


async def test_a_batch_size_of_one_sends_a_bare_event_under_its_own_id(tmp_path):
    with Receiver() as receiver:
        await deliver(tmp_path, 1, url=receiver.url, batch_size=1)
    (request,) = receiver.requests
    assert request.headers["content-type"] == "application/cloudevents+json"
    assert request.headers["webhook-id"] == json.loads(request.body)["id"]


async def test_a_repeated_batch_keeps_its_ids(tmp_path):
    with Receiver(lambda _: 500) as receiver:
        await deliver(tmp_path, url=receiver.url)
        await deliver(tmp_path, url=receiver.url)
    first, second = receiver.requests
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])


@pytest.mark.parametrize(
    ("saved", "keys"),
    [
        (SECRET, [KEY]),
        (f"\ufeff\r\n{SECRET.rstrip('=')} \r\n\r\n", [KEY]),
        (f"{SECRET}\nplain words\n", [KEY, b"plain words"]),
    ],
)
async def test_each_key_in_the_file_signs(tmp_path, saved, keys):
    (tmp_path / "secret").write_bytes(saved.encode())
    with Receiver() as receiver:
        await deliver(tmp_path, url=receiver.url, secret_file=tmp_path / "secret")
    assert all(is_signed(receiver.requests[0], key) for key in keys)
    assert not is_signed(receiver.requests[0], b"another key")


async def test_a_changed_token_is_used_with_no_restart(tmp_path):
    token = tmp_path / "token"
    token.write_text("old\r\n")
    with Receiver(lambda _: token.write_text("new") and 204) as receiver:
        await deliver(tmp_path, 2, url=receiver.url, token_file=token, batch_size=1)
    assert [r.headers["authorization"] for r in receiver.requests] == ["Bearer old", "Bearer new"]


@pytest.mark.parametrize(
    ("key", "saved", "message"),
    [
        ("secret_file", "\n", "holds no secret"),
        ("secret_file", "whsec_hunter2!", "not base64"),
        ("token_file", "hunter2\nx-admin: yes", "one token"),
        ("ca_file", "hunter2", "no certificate"),
        ("ca_file", "", "no certificate"),
        ("token_file", None, "cannot read"),
    ],
)
async def test_an_unusable_file_is_refused_at_the_start_and_not_quoted(
    tmp_path, key, saved, message
):
    if saved is not None:
        (tmp_path / "file").write_text(saved)
    with pytest.raises(ConfigError, match=message) as raised:
        await deliver(tmp_path, url=f"http://127.0.0.1:{free_port()}", **{key: tmp_path / "file"})
    assert "hunter2" not in str(raised.value)


async def test_a_private_authority_is_trusted_only_when_named(tmp_path):
    certificate, tls = authority(tmp_path)
    with Receiver(tls=tls) as receiver:
        url = receiver.url.replace("127.0.0.1", "localhost")
        untrusted = await deliver(tmp_path, url=url)
        assert "certificate verify failed" in untrusted.problem
        assert not receiver.requests
        trusted = await deliver(tmp_path, url=url, ca_file=certificate)
    assert (trusted.problem, receiver.sequences) == (None, [1, 2, 3])


async def test_a_redirect_is_not_followed(tmp_path):
    with Receiver() as other, Receiver(lambda _: (307, {"location": other.url})) as receiver:
        lag = await deliver(tmp_path, url=receiver.url)
    assert (lag.waiting, lag.problem) == (3, "the receiver answered 307 Temporary Redirect")
    assert not other.requests


async def test_a_reply_that_httpx_cannot_read_is_only_a_failed_delivery(tmp_path):
    with Receiver(lambda _: (302, {"location": "mailto:somebody"})) as receiver:
        lag = await deliver(tmp_path, url=receiver.url)
    assert (lag.waiting, bool(lag.problem)) == (3, True)


async def test_a_silent_receiver_is_given_up_on(tmp_path):
    with Receiver(lambda _: "hang") as receiver:
        lag = await deliver(tmp_path, url=receiver.url, timeout="200ms")
    assert (lag.waiting, lag.problem) == (3, "no answer within 0.2 s")


async def test_a_problem_does_not_repeat_the_secret_part_of_a_url(tmp_path):
    lag = await deliver(tmp_path, url=f"http://127.0.0.1:{free_port()}/T0/hunter2?key=hunter2")
    assert "Connection refused" in lag.problem
    assert "hunter2" not in lag.problem


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [("7", 7, 7), ("date", 500, 600), ("9" * 400, 3600, 3600), ("soon", 0, 0), ("-4", 0, 0)],
    ids=["seconds", "date", "huge", "words", "negative"],
)
async def test_retry_after_is_read_in_both_forms(tmp_path, header, least, most):
    value = formatdate(time.time() + 600, usegmt=True) if header == "date" else header
    with Receiver(lambda _: (429, {"retry-after": value})) as receiver:
        config = configure(tmp_path, publish={"webhooks": [{"url": receiver.url}]})
        hook = Webhook(config.publish.webhooks[0])
        with open_store(config) as store, pytest.raises(Undelivered) as raised:  # noqa: PT012
            add_jobs(store, [1])
            await hook.send(events.page(store, 0, 1))
        await hook.aclose()
    assert least <= raised.value.wait <= most

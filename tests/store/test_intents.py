import pytest

from remote_slurm.model.errors import StoreError, UsageError
from remote_slurm.model.job_id import JobId
from remote_slurm.store import intents


def test_only_one_job_is_ever_chosen(store):
    intent = intents.begin(store, "k", "content")
    intents.choose(store, intent, JobId(1))
    with pytest.raises(StoreError):
        intents.choose(store, intent, JobId(2))
    assert intents.get(store, "k").job_id == "1"


def test_a_key_is_free_again_only_when_no_job_can_be_its(store):
    intent = intents.take_back_send(store, intents.add_send(store, intents.begin(store, "k", "a")))
    with pytest.raises(UsageError, match="unfinished"):
        intents.check_keys(store, {"k": "b"})
    intents.take_back_send(store, intent)
    intents.check_keys(store, {"k": "b"})
    assert intents.open_intents(store) == []


def test_a_twin_of_a_refused_submission_cannot_be_chosen_by_the_next(store):
    refused = intents.refuse(store, intents.begin(store, "k", "a"))
    again = intents.begin(store, "k", "a")
    assert again.token != refused.token
    assert [intent.may_have_twins for intent in intents.open_intents(store)] == [True, False]
    intents.settle(store, refused)
    assert intents.open_intents(store) == [again]


def test_a_script_that_moves_within_its_batch_does_not_run_again(store):
    intents.begin(store, "k#2", "b")
    with pytest.raises(UsageError, match="k#2"):
        intents.check_keys(store, {"k": "b"})
    intents.check_keys(store, {"k": "b", "k#2": "b"})
    intents.check_keys(store, {"k": "mended", "k2": "b"})


def test_keys_are_claimed_all_together_or_not_at_all(store):
    def free(*keys):
        with intents.claim(store, keys) as claimed:
            return claimed

    with intents.claim(store, ["b"]) as first, intents.claim(store, ["a", "b", "c"]) as second:
        assert (first, second, free("a", "c"), free("b")) == (True, False, True, False)
    assert free("b")
    assert list(store.path.with_name("keys").iterdir()) == []

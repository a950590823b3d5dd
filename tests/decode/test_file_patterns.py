import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from remote_slurm.decode.file_patterns import MOST_FILES, Writer, files
from remote_slurm.model.job_id import JobId

SCRIPT = Writer(
    job_id=JobId("40_13"),
    raw_id=47,
    user="alice",
    job_name="100%j",
    restarts=2,
    folder="/work",
    nodes=("n1", "n2"),
)
STEP = evolve(SCRIPT, step=5, tasks=3)


@pytest.mark.parametrize(
    ("pattern", "writer", "names"),
    [
        ("%A_%a.%b-%j-%r", SCRIPT, ["40_13.3-47-2"]),
        ("%A_%a", evolve(SCRIPT, job_id=JobId(47)), ["47_4294967294"]),
        ("%J.%s-%N%n%t", SCRIPT, ["47.batch-n100"]),
        ("%J-%3s", STEP, ["47.5-005"]),
        ("%4j-%99j-%4u", SCRIPT, ["0047-0000000047-alice"]),
        ("%x-%%j-%q-%", SCRIPT, ["100%j-%j-%q-%"]),
        (r"\%j-%j", SCRIPT, ["%j-%j"]),
        ("./a//%t", STEP, ["a/0", "a/1", "a/2"]),
        ("%n-%N", STEP, ["0-n1", "1-n2"]),
        ("%N-%t", STEP, ["n1-0"]),
        ("all.log", SCRIPT, ["all.log"]),
        ("7", STEP, ["7"]),
        *((word, STEP, []) for word in ["", "none", "all.log", "-", "2", "/dev/null"]),
    ],
)
def test_a_pattern_names_the_files_that_slurm_opens(pattern, writer, names):
    assert files(pattern, writer) == tuple(f"/work/{name}" for name in names)


def test_a_wide_step_is_cut_short():
    assert len(files("%t", evolve(STEP, tasks=10**9))) == MOST_FILES


@given(st.text("%0123456789aJNnt\\/.x"), st.sampled_from([SCRIPT, STEP, evolve(STEP, nodes=())]))
def test_any_pattern_gives_absolute_paths(pattern, writer):
    assert all(path.startswith("/") for path in files(pattern, writer))

"""Job ids as people write them."""

import re
from typing import Self

from remote_slurm.model.errors import UsageError

_SPAN = r"[0-9]{1,10}(?:-[0-9]{1,10}(?::[1-9][0-9]{0,9})?)?"
_FORM = re.compile(
    rf"[1-9][0-9]{{0,9}}(?:[_+][0-9]{{1,10}}|_\[{_SPAN}(?:,{_SPAN})*+(?:%[0-9]{{1,10}})?\])?"
)


class JobId(str):
    """`4711`, the array task `4700_4`, the tasks `4700_[5-900%20]` or the component `4711+1`."""

    __slots__ = ()

    def __new__(cls, text: str | int) -> Self:
        if not _FORM.fullmatch(str(text)):
            raise UsageError(f"{text!r:.80} is not a job id such as 4711, 4700_4 or 4711+1")
        return super().__new__(cls, text)

    @property
    def base(self) -> int:
        """The id that sbatch printed: that of the whole array or heterogeneous job."""
        return int(self.partition("_")[0].partition("+")[0])

    @property
    def is_range(self) -> bool:
        return self.endswith("]")

    @property
    def task(self) -> int | None:
        return int(self.partition("_")[2]) if "_" in self and not self.is_range else None

    @property
    def component(self) -> int | None:
        return int(self.partition("+")[2]) if "+" in self else None

    @property
    def tasks(self) -> list[range]:
        """The array indices that this id stands for."""
        spans = []
        for span in self.partition("_")[2].strip("[]").partition("%")[0].split(","):
            if numbers := [int(number) for number in re.findall("[0-9]+", span)]:
                first, last, step = (*numbers, 1, 1)[:3] if numbers[1:] else (*numbers * 2, 1)
                spans.append(range(first, last + 1, step))
        return spans

    def overlaps(self, other: "JobId") -> bool:
        """Whether the two name a job in common, as `4700` and `4700_4` do."""
        if self.base != other.base:
            return False
        if self == other or self.isdigit() or other.isdigit():
            return True
        few, many = (other, self) if self.is_range else (self, other)
        spans = many.tasks
        return any(task in span for own in few.tasks for task in own for span in spans)

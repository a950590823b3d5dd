"""Finds the output option in an srun or sbatch command line, as accounting keeps it.

Accounting joins the arguments with spaces and drops their quoting. What tells a value with a space
in it from the program is the name of the step or job, which is that of the program by default.
"""

import posixpath
import re

from attrs import frozen

# Both programs' options whose value is never the next word. Every other option takes one.
_ALONE = frozenset(
    "bcast compress contiguous debugger-test disable-status exact exclusive external-launcher "  # noqa: SIM905
    "get-user-env hold ignore-pbs immediate interactive kill-on-bad-exit label multi-prog nice "
    "no-allocate no-kill no-requeue oom-kill-step overcommit overlap oversubscribe parsable "
    "preserve-env propagate pty quiet quit-on-interrupt reboot requeue resv-ports send-libs "
    "spread-job stepmgr test-only unbuffered use-min-nodes verbose whole x11".split()
)
_SWITCHES = "EHOQXZlsuv"
_OPTIONAL_VALUE = "IKk"
_LONG = {"o": "output", "e": "error", "D": "chdir", "J": "job-name"}
# The shortest spellings that getopt accepts for the options that matter here.
_SHORTEST = {"output": "ou", "error": "er", "chdir": "ch", "job-name": "job-", "wrap": "wr"}
_OUTPUT_WORD = re.compile(r"(?:^| )(?:-[A-Za-z]?o|--ou)")


@frozen
class Options:
    output: str | None
    folder: str | None
    whole: bool
    """Whether no output option can be hiding in the part that was not understood."""
    wrapped: bool
    """Whether there was no script, whose #SBATCH lines could have named a file."""


def read(line: str, name: str, component: int = 0, stderr: bool = False) -> Options:
    """`name` is the step's or job's. Later components inherit the options of earlier ones."""
    found: dict[str, str] = {}
    program, _, arguments = line.partition(" ")
    sbatch = posixpath.basename(program) == "sbatch"
    whole = bool(line)
    for part in arguments.split(" : ")[: component + 1]:
        rest = _read_options(part.split(" "), name, sbatch, found)
        whole = whole and not ("wrap" in found and _OUTPUT_WORD.search(" ".join(rest)))
    output = (stderr and found.get("error")) or found.get("output")
    return Options(output, found.get("chdir"), whole, "wrap" in found)


def _read_options(words: list[str], name: str, sbatch: bool, found: dict[str, str]) -> list[str]:
    """Add the options to `found`, and return the words that follow them."""
    at, last = 0, ""
    program = _find_program(words, name, sbatch)
    while at < len(words) and words[at] != "--":
        word = words[at]
        at += 1
        if word.startswith("-") and word != "-":
            last, value = _option(word, sbatch)
            if last == "wrap":
                found[last] = ""
                return words[at:]
            if last and value is None:
                value = " ".join(words[at : at + 1])
                at += 1
            if last:
                found[last] = value or ""
        elif last and _continues(last, found[last], word, name, at <= program, "job-name" in found):
            found[last] += f" {word}"
        else:
            break
    return words[at:]


def _find_program(words: list[str], name: str, sbatch: bool) -> int:
    """Where the options end at the latest, or 0 if the name does not tell."""
    for at, word in enumerate(words):
        if sbatch and word.startswith("--wr"):
            return at
        is_value = at > 0 and words[at - 1].startswith("-") and _takes_next(words[at - 1], sbatch)
        if posixpath.basename(word) == name and not word.startswith("-") and not is_value:
            return at
    return 0


def _continues(option: str, value: str, word: str, name: str, early: bool, named: bool) -> bool:
    """Whether a word that is no option is more of the last option's value."""
    if option == "job-name":
        return f"{name} ".startswith(f"{value} {word} ")
    return (early and not named) or value.count("{") > value.count("}")


def _takes_next(word: str, sbatch: bool) -> bool:
    option, value = _option(word, sbatch)
    return bool(option) and value is None


def _option(word: str, sbatch: bool) -> tuple[str, str | None]:
    """The option's name, or "" if it takes no value, and the value if the word holds it."""
    if word.startswith("--"):
        given, equals, value = word[2:].partition("=")
        for full, shortest in _SHORTEST.items():
            if given.startswith(shortest) and full.startswith(given):
                return full, value if equals else None
        if equals:
            return given, value
        alone = any(option.startswith(given) for option in _ALONE) or (sbatch and given == "wait")
        return ("" if alone else given), None
    letters = word[1:].lstrip(_SWITCHES + ("W" if sbatch else ""))
    if not letters or letters[0] in _OPTIONAL_VALUE:
        return "", None
    return _LONG.get(letters[0], letters[0]), letters[1:] or None

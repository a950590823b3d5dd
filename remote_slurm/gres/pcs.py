"""The gresCustomSettings of an AWS PCS compute node group, and the limits particular to them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import frozen

from remote_slurm.gres import records, settings
from remote_slurm.gres.findings import Place
from remote_slurm.gres.syntax import Reader


@frozen
class _Object:
    place: Place
    pairs: list[tuple[str, Any]]

    def get(self, key: str) -> Any:
        return next((value for own, value in self.pairs if own.lower() == key.lower()), None)


def read(
    reader: Reader, path: Path, text: str
) -> tuple[list[records.Record], settings.Setting | None] | None:
    """The records, and the Gres setting if the document holds one. None if it is not readable."""
    top = Place(str(path), 1)
    lines = _object_lines(text)
    try:
        document = json.loads(
            text, object_pairs_hook=lambda pairs: _Object(Place(str(path), next(lines)), pairs)
        )
    except (ValueError, RecursionError) as error:
        place = Place(str(path), getattr(error, "lineno", 1))
        problem = f"not valid JSON: {getattr(error, 'msg', 'it is too deep or too long')}"
        reader.findings.append(place.error(problem, "Correct the JSON."))
        return None
    for wrapper in ("computeNodeGroup", "slurmConfiguration"):
        if isinstance(document, _Object):
            document = document.get(wrapper) or document
    gres = None
    if isinstance(document, _Object):
        custom = document.get("slurmCustomSettings")
        gres = _gres(reader, custom if isinstance(custom, list) else [])
        document = document.get("gresCustomSettings")
        if document is None and custom is not None:
            document = []
    if not isinstance(document, list) or not all(isinstance(item, _Object) for item in document):
        fix = 'Give [{"Name": "gpu", ...}], alone or under "gresCustomSettings".'
        reader.findings.append(top.error("the JSON holds no list of records", fix))
        return None
    found = [_record(reader, item) for item in document]
    gpus = [record for record in found if record.name == "gpu" or record.detect]
    reader.findings += [
        record.place.error(
            f"AWS PCS allows one GPU record, and line {gpus[0].place.line} has it",
            "Merge the records that have Name=gpu or AutoDetect into one.",
        )
        for record in gpus[1:]
    ]
    return found, gres


def _object_lines(text: str) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close."""
    line, opened = 1, []
    for token in re.finditer(r'"(?:[^"\\]|\\.)*+"|[{}\n]', text):
        line += token[0] == "\n"
        if token[0] == "{":
            opened.append(line)
        elif token[0] == "}":
            yield opened.pop()


def _gres(reader: Reader, custom: list[Any]) -> settings.Setting | None:
    for item in custom:
        if isinstance(item, _Object) and str(item.get("parameterName")).lower() == "gres":
            return settings.setting(reader, item.place, str(item.get("parameterValue") or ""))
    return None


def _record(reader: Reader, item: _Object) -> records.Record:
    place, values = item.place, {}
    for key, value in item.pairs:
        if key.lower() == "nodename":
            fix = "Remove NodeName: the record applies to the whole compute node group."
            reader.findings.append(place.error("AWS PCS adds NodeName itself", fix))
        elif type(value) not in (str, int) or not re.fullmatch(r"\S+", str(value)):
            fix = 'Give text with no spaces, such as "a100" or "8".'
            reader.findings.append(place.error(f"{key:.80} has no usable value", fix))
        else:
            values[key.lower()] = str(value)
    keys = [key for key, _ in item.pairs if key.lower() != "nodename"]
    reader.findings += records.check_keys(place, keys, records.ATTRIBUTES)
    record = records.record(reader, place, values, None)
    if not record.name and record.detect == "off":
        reader.findings.append(records.nameless(place))
    return record

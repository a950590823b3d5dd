"""Which Gres setting each node has, from slurm.conf or from the command line."""

from collections.abc import Iterable, Mapping

from attrs import frozen

from remote_slurm.gres.entries import Entry, entries
from remote_slurm.gres.findings import Place
from remote_slurm.gres.syntax import Line, Reader


@frozen(eq=False)
class Setting:
    place: Place
    entries: tuple[Entry, ...]


@frozen
class SlurmConf:
    nodes: Mapping[str, Setting | None]
    """None where the setting cannot be read."""
    gres_types: tuple[str, ...]


def setting(reader: Reader, place: Place, text: str) -> Setting | None:
    try:
        found = entries(text)
    except ValueError as error:
        fix = "Write entries such as gpu:a100:8,shard:32, with no spaces."
        reader.findings.append(place.error(f"in the Gres setting, {error}", fix))
        return None
    typed = {entry.name for entry in found if entry.type}
    for name in sorted(typed & {e.name for e in found if e.count and not e.type}):
        problem = f"some {name} entries of the Gres setting have a type and others do not"
        reader.findings.append(place.error(problem, "Give a type to all of them, or to none."))
    for name in sorted({entry.name for entry in found}):
        if name != name.lower() and name.lower() in ("gpu", "mps", "shard"):
            problem = f"Slurm takes {name} in a Gres setting for another resource"
            reader.findings.append(place.error(problem, f"Write {name.lower()}."))
    return Setting(place, tuple(found))


def slurm_conf(reader: Reader, lines: Iterable[Line]) -> SlurmConf:
    nodes: dict[str, Setting | None] = {}
    types: tuple[str, ...] = ()
    default: dict[str, Setting | None] = {}
    for line in lines:
        values = line.values
        if line.first_key == "grestypes":
            types = tuple(values["grestypes"].split(","))
        if line.first_key != "nodename":
            continue
        if line.leftover:
            problem = f"Slurm cannot parse {line.leftover!r:.80}"
            reader.findings.append(line.place.error(problem, "Put no spaces inside a value."))
        own = {"gres": setting(reader, line.place, values["gres"])} if "gres" in values else {}
        if values["nodename"].lower() == "default":
            default |= own
        else:
            names = reader.names("NodeName", values["nodename"], line.place)
            nodes |= dict.fromkeys(names, (default | own).get("gres", Setting(line.place, ())))
    for used in filter(None, dict.fromkeys(nodes.values())):
        for name in dict.fromkeys(e.name for e in used.entries if e.name not in types):
            fix = f"Set GresTypes={','.join([*types[:20], name])}."
            reader.findings.append(used.place.error(f"{name} is not in GresTypes", fix))
    return SlurmConf(nodes, types)

"""The names by which a run's arrays are plotted and tabulated, and the owner and the unit of each entry."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from .._checks import Array
from .._visual.quantities import Index, Label, Measure, Quantities, Series, columns, subscript
from .records import Key

_FORCE, _TORQUE = Measure("force", "N"), Measure("torque", "N m")
_POSITION, _VELOCITY, _SPIN = Measure("position", "m"), Measure("velocity", "m/s"), Measure("angular velocity", "rad/s")
_LINEAR, _ANGULAR = Measure("momentum", "kg m/s"), Measure("angular momentum", "kg m²/s")


def _vector(measure: Measure, axes: str = "xyz") -> list[tuple[str, Measure]]:
    return [(axis, measure) for axis in axes]


#: The component and the measure of each column, in the arrays of a mechanism's parts.
_FIELDS = {
    "position": _vector(_POSITION),
    "quaternion": _vector(Measure("quaternion"), "wxyz"),
    "velocity": _vector(_VELOCITY),
    "angular_velocity": _vector(_SPIN),
    "acceleration": _vector(Measure("acceleration", "m/s²")),
    "angular_acceleration": _vector(Measure("angular acceleration", "rad/s²")),
    "reaction": _vector(_FORCE) + _vector(_TORQUE),
    "rigid_contact": _vector(_FORCE) + _vector(_TORQUE),
    "force": _vector(_FORCE),
    "torque": _vector(_TORQUE),
    "point": _vector(_POSITION),
    "linear": _vector(_LINEAR),
    "angular": _vector(_ANGULAR),
    "q": _vector(_POSITION) + _vector(Measure("quaternion"), "wxyz"),
    "v": _vector(_VELOCITY) + _vector(Measure("rate of quaternion", "1/s"), "wxyz"),
    "p": _vector(_LINEAR) + _vector(Measure("momentum of quaternion", "kg m²/s"), "wxyz"),
}
#: By the unit of a joint's coordinate, which is empty if it is not known.
_OF_JOINT = {
    "position": {"rad": Measure("angle", "rad"), "m": Measure("displacement", "m"), "": Measure("joint position")},
    "velocity": {"rad": _SPIN, "m": _VELOCITY, "": Measure("joint velocity")},
    "efforts": {"rad": _TORQUE, "m": _FORCE, "": Measure("effort")},
}
_UNITS = {"t": "s", "energy": "J", "work": "J"}
_STATES = ("q", "v", "p")
#: The groups whose arrays are named "part.field", and the name for all such parts.
_PARTS = {"body": "bodies", "joint": "joints", "contact": "contacts", "link": "links", "constraint": "constraints"}


def _entry(name: str, measure: Measure, index: Index) -> Label:
    """In a matrix, a row owns its entries."""
    split = max(1, len(index) - 1)
    return Label(name + subscript(index[:split]), subscript(index[split:]), measure)


class Labels:
    """Of a run with these notes. A mechanism is taken to be in SI units, and a system has none."""

    def __init__(self, notes: Mapping[str, Any]) -> None:
        self._bodies: list[str] = notes["bodies"]["names"] if "bodies" in notes else []
        self._names: list[str] = notes.get("names", [])
        joints = notes.get("joints", {"names": [], "sizes": []})
        listed = zip(joints["names"], joints["sizes"], joints.get("units") or [[]] * len(joints["names"]), strict=True)
        self._units: dict[str, list[str]] = {name: units or [""] * size for name, size, units in listed}
        self._efforts: Mapping[str, Mapping[str, Any]] = notes.get("efforts", {}) | notes.get("motors", {})
        self._coordinates = [(name, k) for name, units in self._units.items() for k in range(len(units))]

    def quantities(self, arrays: Mapping[Key, Array]) -> Quantities:
        """Where two things have one name, an attribute comes first, then a group, and then the later array."""
        own, groups, named, qualified = {}, defaultdict(list), {}, {}
        for (group, name), array in self._with_shares(arrays):
            series = Series(array, partial(self._label, group, name, array.shape[1:]))
            if not group:
                own[name] = [series]
                continue
            named[name] = qualified[f"{group}.{name}"] = [series]
            if group not in ("block", "centre"):
                groups[f"{_PARTS[group]}.{name.rpartition('.')[2]}" if group in _PARTS else group].append(series)
        first = own | groups
        return Quantities(first | {name: x for name, x in (named | qualified | named).items() if name not in first})

    def _with_shares(self, arrays: Mapping[Key, Array]) -> Iterator[tuple[Key, Array]]:
        """The arrays that are not empty, and those shares of them that have names."""
        for (group, name), array in arrays.items():
            if array.size:
                yield (group, name), array
            if not group and name in _STATES:
                yield from ((("block", f"{x}.{name}"), array[:, k]) for k, x in enumerate(self._names))
            elif group in ("joint", "constraint") and name.endswith(".reaction"):
                owner = name.removesuffix(".reaction")
                yield from (((group, f"{owner}.force"), array[:, :3]), ((group, f"{owner}.torque"), array[:, 3:]))

    def columns(self, arrays: Mapping[Key, Array]) -> list[tuple[str, Array]]:
        """As in a CSV file, but with q, v, p and the efforts shared out among the parts that have names."""
        found = []
        for (group, name), array in arrays.items():
            shares = {f"{group}.{name}" if group else name: array}
            if not group and name in _STATES and self._names:
                shares = {f"{block}.{name}": array[:, k] for k, block in enumerate(self._names)}
            elif not group and name in _STATES and self._bodies:  # the bodies' own arrays hold q and v
                shares = {f"body.{x}.p": array[:, 7 * k : 7 * k + 7] for k, x in enumerate(self._bodies) if name == "p"}
            elif group == "control" and self._bodies:
                labels = (self._of_joint(joint, name, k) for joint, k in self._coordinates)
                shares = {f"joint.{x.owner}.effort{x.component}": array[:, k] for k, x in enumerate(labels)}
            found += [column for heading, share in shares.items() for column in columns(heading, share)]
        return found

    def _label(self, group: str, name: str, shape: Index, index: Index) -> Label:
        owner, _, field = name.rpartition(".")
        if group == "block":
            return Label(owner, subscript(index), Measure(field))
        if not group and name in _STATES and self._names:
            return Label(self._names[index[0]], subscript(index[1:]) * (shape[-1] > 1), Measure(name))
        if not self._bodies:
            return _entry(name, Measure(group or name.replace("_", " ")), index)
        if not group and name in _STATES:
            return Label(self._bodies[index[0] // 7], *_FIELDS[name][index[0] % 7])
        if group == "control":
            joint, k = self._coordinates[index[0]]
            return self._of_joint(joint, name, k)
        if group == "joint" and field in _OF_JOINT:
            return self._of_joint(owner, field, sum(index))
        if group == "contact" and field not in _FIELDS:
            return Label(owner + subscript(index), "", Measure(field, "m" * (field == "gap")))
        if group == "constraint" and field == "effort":
            return self._of_joint(next(iter(self._efforts[owner])), "efforts", sum(index))._replace(owner=owner)
        if group == "centre":
            return Label("centre of mass", *_FIELDS[field][index[-1]])
        if group in _PARTS:
            return Label(owner + subscript(index[:-1]), *_FIELDS[field][index[-1]])
        if group in ("momentum", "reaction"):
            return Label(name, *_FIELDS[name if group == "momentum" else group][index[0]])
        return _entry(name, Measure(group or name.replace("_", " "), _UNITS.get(group or name, "")), index)

    def _of_joint(self, joint: str, field: str, k: int) -> Label:
        units = self._units[joint]
        return Label(joint, f"[{k}]" * (len(units) > 1), _OF_JOINT[field][units[k]])

"""`Trajectory`: the result of a run."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _reprs
from .._checks import Array
from .._multibody.motions import ORIGIN, BodyMotion, PointMotion
from .._visual.frames import data_frame
from .._visual.quantities import columns
from . import files
from .checkpoint import Checkpoint
from .labels import Labels
from .orbits import orbits
from .part_motions import ContactMotion, JointMotion, PartMotions
from .records import ACCELERATIONS, EFFORTS, MOTORS, REACTIONS, Control, Key, occurrences, unpack

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from .._visual.animation import Animation
    from .._visual.mesh_files import Packages

_LINEAR = ("position", "velocity", "acceleration")


@dataclass(frozen=True)
class Stats:
    """What a run cost: its `steps`, and the `newton_iterations` in those of an implicit method.

    `compile_seconds` is the time spent compiling, and `run_seconds` the rest.
    """

    steps: int
    newton_iterations: int
    compile_seconds: float
    run_seconds: float


class Trajectory:
    """A run's results, as arrays with one row for each saved time.

    `t`, `q`, `v` and `p` are the times, positions, velocities and momenta. `multipliers` are λ in the constraint force
    -Gᵀλ, recomputed from the continuous equations. These last four are None after `save_states=False`. `energy`,
    `constraint_error` (the largest |g|), `momentum[name]` and `observed[name]` are the diagnostics. `events[name]`
    holds an event's occurrences, and `stopped_by` names the one that ended the run, if any did. `warnings` holds the
    text of each `ModelWarning` about the run.

    `method` is the method's name, `h` the step, and `stats` the cost. A mechanism's q has the centre of mass and then
    the quaternion of each body in turn, and is easier to read through `body` and `joint`.
    """

    def __init__(
        self,
        method: str,
        arrays: Mapping[Key, Array],
        stats: Stats,
        checkpoint: Checkpoint,
        notes: Mapping[str, Any],
    ) -> None:
        self._arrays, self._checkpoint, self._notes = arrays, checkpoint, notes
        self.method, self.h, self.stats = method, abs(checkpoint.grid.h), stats
        self.t, self.energy, self.constraint_error = (
            arrays["", "t"],
            arrays["", "energy"],
            arrays["", "constraint_error"],
        )
        self.q: Array | Any = arrays.get(("", "q"))
        self.v: Array | Any = arrays.get(("", "v"))
        self.p: Array | Any = arrays.get(("", "p"))
        self.multipliers: Array | Any = arrays.get(("", "multipliers"))
        self.events = occurrences(arrays, [event["name"] for event in notes["events"]]) if "events" in notes else {}
        self.stopped_by: str | None = notes.get("stopped_by")
        self.warnings: tuple[str, ...] = tuple(notes.get("warnings", ()))

    @property
    def _reached(self) -> float:
        """The time that the run got to, which `save_at` may leave out."""
        return float(self._notes["save_at"]["reached"] if "save_at" in self._notes else self.t[-1])

    def _group(self, group: str) -> dict[str, Array]:
        return {name: array for (owner, name), array in self._arrays.items() if owner == group}

    @cached_property
    def momentum(self) -> dict[str, Array]:
        """The momentum of each symmetry, by name."""
        return self._group("momentum")

    @cached_property
    def observed(self) -> dict[str, Array]:
        """The values of each function of `observe`, by name."""
        return self._group("observed")

    @cached_property
    def auxiliary(self) -> dict[str, Array]:
        """The values of each auxiliary state, by name. There are none after `save_states=False`."""
        return self._group("auxiliary")

    @cached_property
    def work(self) -> dict[str, Array]:
        """The work done so far by the controller, and by a mechanism's forces and elements that depend on time."""
        shares = defaultdict(list)
        for k, name in enumerate(self._notes.get("work", ())):
            shares[name].append(k)
        return {name: self._arrays["forces", "work"][:, own].sum(axis=1) for name, own in shares.items()}

    @cached_property
    def control(self) -> Control | None:
        """What the controller held from each saved time on, if there was one."""
        if "controller" not in self._notes:
            return None
        memory = unpack(self._arrays["control", "memory"], self._notes["controller"]["memory"])
        return Control(self._arrays["control", "efforts"], memory)

    def body(self, name: str, *, at: ArrayLike | None = None) -> BodyMotion:
        """The motion of the centre of mass of the body of that `name`, in world axes.

        `at` chooses another point of the body, by where it was in world axes as assembled.
        """
        return self._parts.bodies.point(name, at=at)

    def link(self, name: str, *, offset: ArrayLike = ORIGIN) -> BodyMotion:
        """The motion of the own frame of the body of that `name`, or of the point at an `offset` in that frame.

        That frame is the link's if the body is from a URDF, and otherwise has its origin at the centre of mass. The
        result is in world axes.
        """
        return self._parts.bodies.point(name, offset=offset)

    @cached_property
    def centre_of_mass(self) -> PointMotion:
        """The motion of the centre of mass of all a mechanism's bodies, those that are fixed too."""
        return self._parts.bodies.centre_of_mass()

    def joint(self, name: str) -> JointMotion:
        """The coordinates, rates and reaction of the joint of that `name`, which is by default "parent-child"."""
        return self._parts.joint(name)

    def contact(self, name: str) -> ContactMotion:
        """The mode, gap, point and force of each pair in the `PointContact` or `HertzContact` of that `name`."""
        return self._parts.contact(name)

    def rigid_contact(self, body: str) -> Array:
        """The force, then the torque about its centre of mass, that rigid contact put on the `body` of that name.

        A row has six numbers in world axes, which are the means over the step before its time.
        """
        return self._parts.rigid_contact(body)

    def reaction(self, constraint: str, body: str | None = None) -> Array:
        """The force, then the torque about its centre of mass, that a `constraint` puts on a `body`, in world axes.

        Both are given by name. The body is by default the first that the constraint names, or its first joint's child.
        A row has six numbers.
        """
        return self._parts.reaction(constraint, body)

    def effort(self, constraint: str, joint: str | None = None) -> Array | Any:
        """The torque or the force that a `constraint` puts in a `joint`, as a drive, a gear or a motor does.

        Both are given by name. The joint is by default the first that the constraint names. A row is one number if it
        has one coordinate.
        """
        return self._parts.effort(constraint, joint)

    def animate(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        seconds: float | None = None,
        view: ArrayLike | None = None,
        trail: float | None = None,
        positions: Callable[[Array], ArrayLike] | None = None,
        meshes: bool = True,
        packages: Packages | None = None,
    ) -> Animation:
        """Draw the motion as a GIF, or as a page to turn and play if `path` ends in .html. A notebook shows either.

        Outside a notebook, the default path is animation.gif, or a name like it that is free.

        It plays for `seconds`, at most 60: by default as long as the run, but from 3 to 10. `view` is a vector that
        points towards the camera. By default a flat motion is seen face on, unless the model came from a URDF. Trails
        show the last `trail` of the run's time: by default a quarter of it for up to 100 particles, and otherwise none.
        A body's trail is that of its centre of mass. `positions(q)` gives a row for each particle of a system whose q
        is not Cartesian.

        `meshes=False` leaves out a URDF's meshes. A path package://name/rest is first looked for in `packages`. That is
        a folder or a list of folders, each of which is the package or holds it. It may also be a dict by name, and a
        package that the dict names is looked for nowhere else. Next comes a folder `name` beside the URDF, or beside
        any folder above it. Last comes `rest` alone, in the URDF's folder and the two above it.
        """
        from .._visual.animation import animate

        return animate(
            self.t,
            self.q,
            self._notes,
            path,
            seconds,
            view,
            trail=trail,
            positions=positions,
            meshes=meshes,
            packages=packages,
        )

    @cached_property
    def _parts(self) -> PartMotions:
        return PartMotions(self._arrays, self._notes)

    def _series(self) -> dict[Key, Array]:
        """Every array, under the name that a user knows it by."""
        series = {key: x for key, x in self._arrays.items() if key[0] in ("", "momentum", "observed", "auxiliary")}
        if self.control:
            series["control", "efforts"] = self.control.efforts
            series |= {("memory", name): array for name, array in self.control.memory.items()}
        series |= {("work", name): array for name, array in self.work.items()}
        if ("joints", "position") in self._arrays:
            for name in self._notes["joints"]["names"]:
                series |= {("joint", f"{name}.{field}"): x for field, x in vars(self.joint(name)).items() if x.size}
        for name in self._notes["contacts"] if ("contacts", "state") in self._arrays else ():
            series |= {("contact", f"{name}.{field}"): x for field, x in vars(self.contact(name)).items()}
        return series

    def _body_series(self) -> dict[Key, Array]:
        """A mechanism's q and v body by body, and what rigid contact did to each."""
        series: dict[Key, Array] = {}
        for name in self._notes["bodies"]["names"] if "bodies" in self._notes and self.q is not None else ():
            series |= {("body", f"{name}.{field}"): x for field, x in vars(self.body(name)).items()}
            if ("contacts", "rigid") in self._arrays:
                series["body", f"{name}.rigid_contact"] = self.rigid_contact(name)
        return series

    def _readings(self) -> dict[Key, Array]:
        """What can be plotted of a mechanism, beyond the columns of its tables."""
        series: dict[Key, Array] = {}
        if ACCELERATIONS not in self._arrays:
            return series
        for name in self._notes["bodies"]["names"]:
            body = self.body(name)
            series |= {("body", f"{name}.{x}"): getattr(body, x) for x in ("acceleration", "angular_acceleration")}
            series |= {("link", f"{name}.link.{x}"): getattr(link, x) for link in [self.link(name)] for x in _LINEAR}
        if any(self._notes["bodies"]["masses"]):
            series |= {("centre", f"centre_of_mass.{x}"): getattr(self.centre_of_mass, x) for x in _LINEAR}
        for topic, key in (("efforts", EFFORTS), ("motors", MOTORS)):
            named = (name for name, joints in self._notes[topic].items() if joints and key in self._arrays)
            series |= {("constraint", f"{name}.effort"): self.effort(name) for name in named}
        for name in self._notes["reactions"] if REACTIONS in self._arrays else ():
            series["constraint", f"{name}.reaction"] = self.reaction(name)
        return series

    def plot(
        self,
        quantity: str | Sequence[str] = "energy",
        *,
        x: str | Sequence[str] = "t",
        z: str | Sequence[str] | None = None,
        ax: Axes | Sequence[Axes] | None = None,
        path: str | os.PathLike[str] | None = None,
        **style: Any,
    ) -> Axes:
        """Draw a `quantity`, or a list of them, against time. `path` saves it, and `style` goes to Matplotlib's `plot`.

        A quantity is an attribute ("q"), a momentum or an observation ("Lz"), or an array of one part ("hinge.torque")
        or of all ("joints.position"). An index picks entries. `x` names what to draw it against, so
        `plot("p[0]", x="q[0]")` is a phase portrait, and `z` adds a third dimension.

        Each unit gets its own axes. The first are returned, and as `ax` they stand for all.

        `ax` may also be a list of axes. `x` and `z` must each give one curve, or one for each curve of the quantity.
        Curves are labelled by their body, joint or block, and a single one by its method. The legend lies beside the
        axes. If it cannot hold every name, it lists an even sample and says how many there are.
        """
        from .._visual.plotting import save_figure
        from .._visual.run_plots import plot_quantity

        quantities = Labels(self._notes).quantities(self._readings() | self._body_series() | self._series())
        ax = plot_quantity(quantities, quantity, {"x": x} if z is None else {"x": x, "z": z}, self.method, ax, style)
        save_figure(ax, path)
        return ax

    def plot_orbits(
        self,
        parts: str | int | Sequence[str | int] | None = None,
        *,
        plane: str | None = None,
        relative_to: str | int | None = None,
        ax: Axes | None = None,
        path: str | os.PathLike[str] | None = None,
        **style: Any,
    ) -> Axes:
        """Draw to scale the paths of the bodies' centres, or of the blocks of q, and return the axes.

        `parts` chooses some by name or number, and `relative_to` puts one at the origin. `plane`, such as "xz", gives a
        flat view of a motion in space. `ax` gives axes to draw on, `path` saves the figure, and `style` goes to
        Matplotlib's `plot`.
        """
        from .._visual.plotting import save_figure
        from .._visual.run_plots import plot_orbits

        found = orbits(self.q, self._notes, parts, relative_to)
        ax = plot_orbits(found, "m" * ("bodies" in self._notes), plane, self.method, ax, style)
        save_figure(ax, path)
        return ax

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything to the .npz file at `path`, which `dm.load` reads. An old file stays whole until then."""
        files.write(path, files.Contents(self.method, self._arrays, asdict(self.stats), self._checkpoint, self._notes))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a table to `path`, with a header and a row for each saved time. Numbers read back exactly."""
        table: list[tuple[str, Array]] = []
        for (group, name), array in ({("", "t"): self.t} | self._series()).items():
            table += columns(f"{group}.{name}" if group else name, array)
        files.write_csv(path, table)

    def to_dataframe(self) -> DataFrame:
        """A pandas data frame with a row for each saved time, and columns such as "t" and "joint.hinge.position"."""
        return data_frame(Labels(self._notes).columns({("", "t"): self.t} | self._body_series() | self._series()))

    def __repr__(self) -> str:
        times = f"{_reprs.counted(len(self.t), 'time')} from {self.t[0]:g} to {self.t[-1]:g}"
        stopped = f"stopped by {self.stopped_by!r}" if self.stopped_by else "unfinished" * ("unfinished" in self._notes)
        warned = _reprs.counted(len(self.warnings), "warning") * bool(self.warnings)
        energy = f"energy varies by {np.ptp(self.energy):.2g}"
        return _reprs.line("Trajectory", repr(self.method), f"h={self.h:g}", times, energy, stopped, warned)

    def _repr_html_(self) -> str:
        stats, notes = self.stats, self._notes
        facts = {
            "method": f"{self.method} with h = {self.h:g}",
            "saved times": f"{len(self.t):,} from {self.t[0]:g} to {self.t[-1]:g}",
            "cost": f"{_reprs.counted(stats.steps, 'step')} in {stats.run_seconds:.3g} s",
            "names": _reprs.few(notes["bodies"]["names"] if "bodies" in notes else notes.get("names", ())),
            "range of energy": f"{np.ptp(self.energy):.2e}",
            "largest constraint error": f"{self.constraint_error.max():.2e}" * bool(self.constraint_error.any()),
            "events": _reprs.few(f"{name} ({len(found):,})" for name, found in self.events.items()),
            "stopped by": self.stopped_by,
            "unfinished": "yes" * ("unfinished" in notes),
        }
        arrays = ([f"{group}.{name}" if group else name, x.shape] for (group, name), x in self._series().items())
        warnings = (_reprs.element("p", f"Warning: {text}") for text in self.warnings)
        return _reprs.card("Trajectory", facts, *warnings, _reprs.listing("Arrays", ["name", "shape"], arrays))


def load(path: str | os.PathLike[str]) -> Trajectory:
    """The run that `Trajectory.save` wrote to `path`. The file holds only numbers and text, so no code runs."""
    contents = files.read(path)
    return Trajectory(contents.method, contents.arrays, Stats(**contents.stats), contents.checkpoint, contents.notes)

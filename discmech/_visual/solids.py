"""What each body of a mechanism looks like: its file's visuals, or else its shapes, or else a slim figure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps

from .._checks import Array, Indices
from .._warnings import listed, warn
from . import mesh_files, meshes
from .mesh_files import MeshFiles
from .meshes import Mesh

GROUND = -1
_GREY, _DARK = (0.75, 0.75, 0.75), (0.3, 0.3, 0.3)
#: The radius of a limb and of a point mass, as shares of the mechanism's size.
_LIMB, _DOT = 0.018, 0.035


def colour(index: Any) -> Array:
    rgb: Array = np.asarray(colormaps["tab10"](index % 10))[..., :3]
    return rgb


def file_visuals(notes: Mapping[str, Any], files: MeshFiles | None, triangles: int) -> dict[int, list[Mesh]]:
    """The visuals of each body that has some, if all of them can be drawn. Without `files`, no mesh can."""
    owned = [
        (GROUND if visual.get("ground") else k, visual)
        for k, visuals in enumerate(notes.get("visuals", ()))
        for visual in visuals or ()
    ]
    wanted = [visual for _, visual in owned if visual["kind"] == "mesh"]
    if files and (faults := [visual["text"] for _, visual in owned if visual["kind"] == "fault"]):
        warn(f"Some visuals could not be read, so their links are drawn as simple shapes. Check {listed(faults)}.")
    if files and wanted and not mesh_files.installed():
        warn(f"The meshes are drawn as simple shapes. {mesh_files.INSTALL}, or pass meshes=False.")
        files = None
    read = iter(files.read(wanted, triangles) if files else ())
    drawn, broken = defaultdict(list), set()
    for k, visual in owned:
        if visual["kind"] == "mesh" and (mesh := next(read, None)):
            drawn[k].append(mesh.placed(visual).painted(visual["colour"]).painted(_GREY))
        elif visual["kind"] in ("mesh", "fault"):
            broken.add(k)
        else:
            drawn[k].append(meshes.of_shape(visual, 0.0).painted(visual["colour"]))
    return {k: parts for k, parts in drawn.items() if k not in broken}


def as_filed(notes: Mapping[str, Any], visuals: Mapping[int, list[Mesh]]) -> set[int]:
    """The links of a file, if it has visuals and all of them are drawn."""
    links = {k: described for k, described in enumerate(notes.get("visuals", ())) if described is not None}
    owners = {k for k, described in links.items() for visual in described if not visual.get("ground")}
    return set(links) if owners and owners <= visuals.keys() else set()


def solids(
    notes: Mapping[str, Any], visuals: Mapping[int, list[Mesh]], ends: Indices, anchors: Array, size: float, tie: float
) -> list[Mesh]:
    """A mesh for each body in its own axes, and last for the ground, less its planes.

    `ends` and `anchors` are those of the joints that hold. `size` is the mechanism's, and `tie` its longest tie.
    """
    bodies, joints = notes["bodies"], _by_body(ends, anchors)
    welded = {child for (_, child), n in zip(notes["joints"]["bodies"], notes["joints"]["sizes"], strict=True) if not n}
    longest = max([tie, *(2 * np.linalg.norm(at, axis=1).max() for k, at in joints.items() if k != GROUND)]) or size
    radius = min(_LIMB * max(size, longest), 0.08 * longest)
    dot = min(_DOT * size, 0.25 * longest)
    # The frames that a file does not mean to be seen, and those that are too small to be.
    frames = _specks(notes, visuals, radius / 4) | (as_filed(notes, visuals) - visuals.keys())
    unseen = _tips(frames & welded, ends)
    seen = ~np.isin(ends, list(unseen)).any(axis=1)
    held = _by_body(ends[seen], anchors[seen])

    def look(k: int) -> list[Mesh]:
        mass, inertia, shapes = bodies["masses"][k], np.array(bodies["inertias"][k]), bodies["shapes"][k]
        described = notes["visuals"][k] if "visuals" in notes else None
        if k in visuals:
            return visuals[k]
        if k in unseen:
            return []
        if shapes:
            solid = meshes.joined([meshes.of_shape(shape, size) for shape in shapes])
            low, high = solid.vertices.min(axis=0) - radius, solid.vertices.max(axis=0) + radius
            outside = [at for at in held[k] if ((at < low) | (at > high)).any()]
            return [solid, *(meshes.rod(np.zeros(3), at, radius / 3).painted(_DARK) for at in outside)]
        if mass and not inertia.any() and described is None:
            return [meshes.capsule(dot), *(meshes.rod(np.zeros(3), at, radius / 2) for at in joints[k])]
        if not joints[k]:
            return [_block(mass, inertia) if mass and inertia.any() else meshes.capsule(dot * (1 if mass else 0.2))]
        # A last body has no joint to reach for. A small block shows where its mass is, and how it spins.
        last = len(joints[k]) == 1 and mass and described is None
        return [*_figure(mass, joints[k], radius), *([_block(mass, inertia, 6 * radius)] if last else [])]

    fixed = [*visuals.get(GROUND, ()), *(meshes.of_shape(shape, size) for shape in _scenery(notes, GROUND in visuals))]
    bare = [anchors[j, e] for j, e in np.argwhere(ends == GROUND) if ends[j, 1 - e] not in visuals]
    mounts = [meshes.box([3 * radius] * 3).moved(np.eye(3), at).painted(_DARK) for at in bare]
    moving = [meshes.joined(look(k)).painted(colour(k)) for k in range(len(bodies["names"]))]
    return [*moving, meshes.joined([*fixed, *mounts]).painted(_GREY)]


def _by_body(ends: Indices, anchors: Array) -> dict[int, list[Array]]:
    found = defaultdict(list)
    for k, anchor in zip(ends.ravel(), anchors.reshape(-1, 3), strict=True):
        found[int(k)].append(anchor)
    return found


def _tips(bodies: set[int], ends: Indices) -> set[int]:
    """Those of the bodies that carry none but each other."""
    while carrying := bodies & {parent for parent, child in ends.tolist() if child not in bodies}:
        bodies = bodies - carrying
    return bodies


def _scenery(notes: Mapping[str, Any], with_visuals: bool) -> list[Mapping[str, Any]]:
    """The ground's shapes, less its planes and those that its file's visuals stand for."""
    visuals = (visual for each in notes["visuals"] for visual in each or ()) if with_visuals else ()
    replaced = [shape for visual in visuals for shape in visual.get("replaces", ())]
    return [shape for shape in notes["ground"] if shape["kind"] != "plane" and shape not in replaced]


def _specks(notes: Mapping[str, Any], visuals: Mapping[int, list[Mesh]], width: float) -> set[int]:
    """The links of a file that have next to no mass and are within that width, such as the frames of sensors."""
    masses, shapes = notes["bodies"]["masses"], notes["bodies"]["shapes"]

    def small(k: int) -> bool:
        parts = visuals.get(k) or [meshes.of_shape(shape, 4 * width) for shape in shapes[k]]
        return all(np.ptp(part.vertices, axis=0).max() < width for part in parts)

    filed = (k for k, described in enumerate(notes.get("visuals", ())) if described is not None)
    return {k for k in filed if masses[k] <= 1e-4 * sum(masses) and small(k)}


def _block(mass: float, inertia: Array, longest: float = np.inf) -> Mesh:
    """The uniform box with that mass and inertia, shrunk if an edge is longer than `longest`."""
    diagonal = not (inertia - np.diag(np.diag(inertia))).any()
    moments, axes = (np.diag(inertia), np.eye(3)) if diagonal else np.linalg.eigh(inertia)
    edges = np.sqrt(np.maximum(6 * (moments.sum() - 2 * moments) / mass, 0))
    edges = np.maximum(edges, 0.04 * edges.max())
    return meshes.box(edges * (longest / edges.max() if edges.max() > longest else 1)).moved(axes)


def _figure(mass: float, joints: Sequence[Array], thickest: float) -> list[Mesh]:
    """Limbs from the joints to the centre of mass, or straight from joint to joint if that passes near it."""
    points, centre = np.unique(joints, axis=0), np.zeros(3)
    limbs = [(point, centre) for point in points]
    if len(points) == 2:
        along = points[1] - points[0]
        nearest = points[0] + along * np.clip(-points[0] @ along / (along @ along), 0, 1)
        if not mass or np.linalg.norm(nearest) < 0.3 * np.linalg.norm(along):
            limbs = [(points[0], points[1])]
    reach = sum(np.linalg.norm(end - start) for start, end in limbs)
    radius = float(np.clip(0.25 * reach, 0.3 * thickest, thickest))
    knuckles = [meshes.rod(point, point, 1.3 * radius).painted(_DARK) for point in points]
    return [*(meshes.rod(start, end, radius) for start, end in limbs), *knuckles]

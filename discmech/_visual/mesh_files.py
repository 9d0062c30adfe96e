"""Find the mesh files that a URDF names, and read them with trimesh."""

from __future__ import annotations

import io
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np

from .._errors import ModelError
from .._warnings import listed, warn
from .meshes import Mesh, joined, unpainted

Folder = str | os.PathLike[str]
#: Folders that are packages or that hold them, or else each package's folder by its name.
Packages = Folder | Sequence[Folder] | Mapping[str, Folder]
INSTALL = "Install discmech with its extra 'view', as by `pip install '.[view]'` in a clone"
_SUFFIXES = (".stl", ".obj", ".dae")
_LARGEST_FILE = 256 * 2**20
_FEWEST_TRIANGLES = 48
_MISSING = "were not found"
#: What comes before the path in a file's URI. That includes the slash before a drive, as in file:///C:/arm.stl.
_SCHEME = re.compile(r"^file://(/(?=[A-Za-z]:))?")
#: The tags of a DAE that its solids can do without.
_NOT_GEOMETRY = re.compile(r"_(animation|camera|effect|image|light|material)s?$")


class _Unusable(Exception):
    """Its text says what is wrong with some files."""


class MeshFiles:
    def __init__(self, packages: Packages | None) -> None:
        self._named: dict[str, Path] = {}
        if isinstance(packages, Mapping):
            self._named, packages = {name: _folder(folder) for name, folder in packages.items()}, None
        several = packages if isinstance(packages, list | tuple) else [] if packages is None else [packages]
        self._folders = [_folder(folder) for folder in several]

    def read(self, visuals: Sequence[Mapping[str, Any]], triangles: int) -> list[Mesh | None]:
        """The mesh of each visual, in its own frame, with about that many triangles in all or fewer.

        One that cannot be had is None, and one warning names all of those.
        """
        files: dict[tuple[str, str], list[Mesh]] = {}
        faults = defaultdict(list)
        for name, folder in dict.fromkeys((visual["file"], visual["folder"]) for visual in visuals):
            try:
                files[name, folder] = _pieces(self._find(name, Path(folder)))
            except _Unusable as fault:
                faults[str(fault)].append(repr(name))
        self._warn(faults)
        scaled = [
            [piece.moved(np.diag(visual["size"])) for piece in files.get((visual["file"], visual["folder"]), ())]
            for visual in visuals
        ]
        simpler = iter(_simplified([piece for pieces in scaled for piece in pieces], triangles))
        return [joined([next(simpler) for _ in pieces]) if pieces else None for pieces in scaled]

    def _warn(self, faults: Mapping[str, list[str]]) -> None:
        if faults:
            found = " ".join(f"These meshes {fault}: {listed(names)}." for fault, names in faults.items())
            advice = "Say where they are with packages=, or pass" if _MISSING in faults else "For no warning, pass"
            warn(f"{found} Their links are drawn as simple shapes. {advice} meshes=False.")

    def _find(self, name: str, folder: Path) -> Path:
        for spelling in dict.fromkeys([name.replace("\\", "/"), unquote(name)]):
            for path in self._places(spelling, folder):
                if os.path.isfile(path):
                    return path
        raise _Unusable(_MISSING)

    def _places(self, name: str, folder: Path) -> Iterator[Path]:
        """Where the file may be, from the most likely place down. `folder` is that of the URDF."""
        if found := re.fullmatch(r"(?:package|model)://([^/]*)/+(.*)", name):
            package, rest = found.groups()
            if package in self._named:
                yield self._named[package] / rest
                return
            yield from (given / inner / rest for inner in (package, "") for given in self._folders)
            yield from (above / package / rest for above in (folder, *folder.parents))
            # A download often gives the package's folder another name.
            yield from (above / rest for above in (folder, *folder.parents[:2]))
        else:
            yield from (base / _SCHEME.sub("", name) for base in (*self._folders, folder))


def installed() -> bool:
    return all(map(find_spec, ("trimesh", "collada", "fast_simplification")))


def _folder(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike) or not os.path.isdir(os.path.expanduser(given)):
        raise ModelError(f"packages must name folders, but {given!r:.200} is not one.")
    return Path(given).expanduser()


def _pieces(path: Path) -> list[Mesh]:
    """A mesh for each material in the file, in metres. As in RViz, a DAE's up axis is ignored."""
    import trimesh

    if path.suffix.lower() not in _SUFFIXES:
        raise _Unusable("are not STL, OBJ or DAE files")
    if path.stat().st_size > _LARGEST_FILE:
        raise _Unusable(f"are larger than {_LARGEST_FILE // 2**20} MiB")
    pieces = []
    try:
        with warnings.catch_warnings(action="ignore"):
            scene = _collada(path) if path.suffix.lower() == ".dae" else trimesh.load_scene(path, process=False)
            for matrix, name in (scene.graph[node] for node in scene.graph.nodes_geometry):
                part = scene.geometry[name]
                if isinstance(part, trimesh.Trimesh) and len(part.faces):
                    if not np.isfinite(part.vertices).all() or not np.isfinite(matrix).all():
                        raise ValueError
                    metres = trimesh.units.unit_conversion(part.units or "meters", "meters")
                    # Triangles must share their vertices to be simplified, and an STL's do not.
                    whole = trimesh.Trimesh(part.vertices, part.faces)
                    mesh = unpainted(np.array(whole.vertices), np.array(whole.faces)).painted(_colour(part.visual))
                    pieces.append(mesh.moved(metres * matrix[:3, :3], metres * matrix[:3, 3]))
    except Exception:  # a damaged file can raise almost anything
        pieces = []
    if not any(map(_area, pieces)) or (path.suffix.lower() == ".obj" and _cut_short(path.read_bytes(), pieces)):
        raise _Unusable("are damaged or empty")
    return pieces


def _collada(path: Path) -> Any:
    """Left to itself, trimesh drops in silence each part that is damaged, or whose material is."""
    import collada
    import trimesh

    try:
        return trimesh.load_scene(path, process=False, ignore_broken=False)
    except collada.DaeError:
        root = ElementTree.parse(path).getroot()
        for parent in root.iter():
            parent[:] = [tag for tag in parent if not _NOT_GEOMETRY.search(tag.tag)]
        return trimesh.load_scene(io.BytesIO(ElementTree.tostring(root)), "dae", process=False, ignore_broken=False)


def _cut_short(obj: bytes, pieces: Sequence[Mesh]) -> bool:
    """An OBJ has no mark at its end, and whole ones may have unused vertices. So that counts only within a line.

    MeshLab states the number of faces in a comment at the start.
    """
    if (stated := re.search(rb"(?m)^# Faces: (\d{1,9})\s", obj[:1000])) and obj.count(b"\nf") < int(stated[1]):
        return True
    if obj.endswith(b"\n"):
        return False
    used = joined(pieces)
    return len(np.unique(used.vertices[used.triangles.ravel()], axis=0)) < len(set(re.findall(rb"(?m)^v\s.*", obj)))


def _colour(visual: Any) -> Any:
    """The one colour of a part, if it has any. That of a texture is its mean."""
    if visual.kind != "texture":
        return visual.main_color[:3] / 255 if visual.defined else None
    material = visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is None:
        return material.main_color[:3] / 255
    # trimesh gives a part that has texture coordinates but no material a blank of 2 by 2 pixels.
    return None if image.size == (2, 2) else np.asarray(image.convert("RGB")).mean(axis=(0, 1)) / 255


def _area(mesh: Mesh) -> float:
    a, b, c = mesh.vertices[mesh.triangles.T]
    return float(np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2)


def _simplified(pieces: Sequence[Mesh], triangles: int) -> Iterable[Mesh]:
    """The pieces share the triangles by area. What a plain piece does not need goes to the others."""
    counts, areas = np.array([len(piece.triangles) for piece in pieces]), np.array([_area(piece) for piece in pieces])
    if counts.sum() <= triangles or not areas.any():
        return pieces
    density = triangles / areas.sum()
    for _ in range(10):
        density *= triangles / np.minimum(counts, density * areas).sum()
    return map(_decimated, pieces, np.maximum(density * areas, _FEWEST_TRIANGLES))


def _decimated(piece: Mesh, most: float) -> Mesh:
    from fast_simplification import simplify

    if len(piece.triangles) <= most:
        return piece
    # The library's thresholds are absolute. Its default aggression ruins a shape whose count it cannot reach.
    size = np.ptp(piece.vertices, axis=0).max() or 1.0
    vertices, triangles = simplify(
        piece.vertices / size, np.ascontiguousarray(piece.triangles), target_count=int(most), agg=3
    )
    return unpainted(size * vertices, triangles.astype(int)).painted(piece.colours[0])

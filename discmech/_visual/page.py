"""A scene as one web page. K3D draws it, and `page.js` adds the controls for time."""

from __future__ import annotations

from importlib import resources
from importlib.util import find_spec
from typing import Any

import numpy as np

from .._checks import Array
from .._errors import ModelError, printable
from .mesh_files import INSTALL
from .meshes import Mesh, joined
from .scene import Scene

FRAMES_PER_SECOND = 50
#: How many triangles the meshes from files are simplified to.
TRIANGLES = 500_000
LARGEST = 50 * 10**6
_FIELD_OF_VIEW = 30.0
_MOST_NAMED = 200
#: It is all that shows until `page.js` runs, which it never does without WebGL.
_NOTICE = (
    '<p id="notice" style="position: fixed; margin: 2em; font: 14px sans-serif">'
    "Loading. This page needs a browser with JavaScript and WebGL.</p>"
)


def check(frames: int, numbers: int) -> None:
    """Refuse early a page that cannot be made. Each frame holds that many `numbers`."""
    if not find_spec("k3d"):
        raise ModelError(f"A page needs the viewer K3D. {INSTALL}, or write a .gif.")
    _check_size(frames * numbers * 4 * 4 // 3, frames)


def _check_size(size: int, frames: int) -> None:
    if size > LARGEST:
        raise ModelError(
            f"The page would take about {size / 1e6:,.0f} MB, and the limit is {LARGEST / 1e6:g} MB. Reduce its "
            f"{frames:,} frames with a smaller seconds=, or pass meshes=False or trail=0."
        )


def html(scene: Scene, seconds: float) -> str:
    import k3d

    # WebGL has single precision, so a scene that is far away or of an odd size is brought to the origin, at size 1.
    corners = np.vstack([scene.hull, *(floor.vertices for floor in scene.floors)])
    low, high = corners.min(axis=0), corners.max(axis=0)
    size, middle = float((high - low).max()) or 1.0, (low + high) / 2
    unit = 1.0 if 0.05 < size < 1000 else 10.0 ** np.floor(np.log10(size))
    origin = np.where(np.abs(middle) > 100 * size, middle, 0)

    def local(points: Array) -> Any:
        return np.ascontiguousarray((points - origin) / unit, dtype="<f4")

    up = scene.up if abs(scene.up @ scene.camera[2]) < 0.999 else scene.camera[1]
    plot = k3d.plot(
        axes=[_axis(name, shift, unit) for name, shift in zip("xyz", origin, strict=True)],
        camera=[*local(_eye(scene, middle)).tolist(), *local(middle).tolist(), *up.tolist()],
        camera_auto_fit=False,
        camera_fov=_FIELD_OF_VIEW,
        camera_mode="orbit",
        grid=_grid(local(low - size / 100), local(high + size / 100)),
        grid_auto_fit=False,
        grid_visible=not (scene.floors or scene.following),
        axes_helper=0,
        menu_visibility=False,
    )

    def add(drawable: Any) -> int:
        plot.objects = [*plot.objects, drawable]
        return int(drawable.id)

    def solid(mesh: Mesh, vertices: Any) -> int:
        triangles = mesh.triangles.astype(np.uint32)
        return add(k3d.mesh(vertices, triangles, colors=_packed(mesh.colours), side="double", roughness=0.7))

    def lines(points: Array, starts: Any, colours: Array) -> int:
        segments = np.column_stack([starts, starts + 1]).astype(np.uint32)
        return add(k3d.lines(local(points), segments, indices_type="segment", colors=_packed(colours), shader="simple"))

    shown = [k for k in range(len(scene.names)) if not scene.solids or len(scene.solids[k].triangles)]
    named = [k for k in range(len(scene.names)) if k not in scene.unlisted]
    # The names travel as data, and the script sets them as text.
    data: dict[str, Any] = {
        "seconds": seconds,
        "captions": scene.captions,
        "legend": [[printable(scene.names[k]), int(_packed(scene.colours[k]))] for k in named[:_MOST_NAMED]],
    }
    if scene.solids:
        fixed = joined([scene.solids[-1], *scene.floors])
        if len(fixed.triangles):
            solid(fixed, local(fixed.vertices))
        poses = np.concatenate([scene.turns[:, shown], local(scene.centres[:, shown])[..., None]], axis=3)
        ids = [solid(scene.solids[k], (scene.solids[k].vertices / unit).astype(np.float32)) for k in shown]
        data["bodies"] = {"ids": ids, "poses": poses.astype("<f4").tobytes()}
    else:
        width = size / unit * np.clip(0.15 / np.sqrt(len(shown)), 0.005, 0.025)
        dots = k3d.points(local(scene.centres[0]), colors=_packed(scene.colours), point_size=width, shader="3d")
        data["dots"] = {"id": add(dots), "points": local(scene.centres).tobytes()}
    if scene.ties.size:
        ends = scene.ties[0].reshape(-1, 3)
        ties = lines(ends, np.arange(0, len(ends), 2), np.full(ends.shape, 0.2))
        data["ties"] = {"id": ties, "points": local(scene.ties).tobytes()}
    if trails := scene.trails:
        length, count = max(2, (trails.last - trails.first).max() + 1), len(scene.names)
        fades = 1 - np.linspace(0.15, 1, length)[:, None] * (1 - scene.colours[:, None])
        starts = np.arange(count * length).reshape(count, length)[:, :-1].ravel()
        data["trails"] = {
            "id": lines(trails.points[0].repeat(length, axis=0), starts, fades.reshape(-1, 3)),
            "points": local(trails.points).tobytes(),
            "count": count,
            "first": trails.first.tolist(),
            "last": trails.last.tolist(),
        }
    plot.custom_data = data
    try:
        page: str = plot.get_snapshot(
            6, additional_js_code=resources.files(__package__).joinpath("page.js").read_text("utf-8")
        )
    finally:
        # Jupyter's widgets are kept until they are closed.
        for widget in (*plot.objects, plot):
            widget.close()
    page = page.replace("<body>", f"<body>\n{_NOTICE}", 1)
    _check_size(len(page), len(scene.captions))
    return page


def _grid(low: Array, high: Array) -> list[float]:
    """K3D counts its ticks from the grid's corner, in powers of ten or, along a short side, in fifths of one."""
    power = 10 ** np.floor(np.log10(float((high - low).max())))
    step = np.where(high - low > 2 * power, power, power / 5)
    # It rounds outwards too, which round-off must not carry to the next line.
    return [
        *(step * np.floor(low / step) + power / 100).tolist(),
        *(step * np.ceil(high / step) - power / 100).tolist(),
    ]


def _packed(colours: Array) -> Any:
    return (np.rint(255 * colours) @ [2**16, 2**8, 1]).astype(np.uint32)


def _axis(name: str, shift: float, unit: float) -> str:
    """Its label, in TeX."""
    label = rf"({name}\text{{{-shift:+.15g}}})" if shift else name
    return label if unit == 1 else f"{label}/10^{{{np.log10(unit):.0f}}}"


def _eye(scene: Scene, target: Array) -> Array:
    """The nearest place from which a square window holds the whole motion."""
    right, up, near = scene.camera @ (scene.hull - target).T
    distance = (near + 1.25 * np.maximum(abs(right), abs(up)) / np.tan(np.radians(_FIELD_OF_VIEW / 2))).max()
    eye: Array = target + (distance or 1.0) * scene.camera[2]
    return eye

"""Draw a scene with Matplotlib, frame by frame, into a GIF."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from .._checks import Array, Indices
from .._errors import printable
from .meshes import Mesh, joined
from .scene import Scene, Trails

FRAMES_PER_SECOND = 25
#: How many triangles the meshes from files are simplified to.
TRIANGLES = 40_000
_INK = "#333333"
_LIGHT, _DARKEST = np.array([-0.3, 0.5, 0.81]), 0.45
#: The steps by which a trail fades.
_FADES = 6


def gif(scene: Scene, seconds: float) -> bytes:
    with style.context("default"):
        first, *rest = _frames(scene)
    file = io.BytesIO()
    # A GIF counts in hundredths of a second, so the frames take turns to be rounded up.
    durations = 10 * np.diff(np.rint(np.linspace(0, 100 * seconds, len(rest) + 2)))
    first.save(file, "GIF", save_all=True, append_images=rest, duration=durations.astype(int).tolist(), loop=0)
    return file.getvalue()


class _Triangles(Artist):
    """Triangles in the order given. A `PolyCollection` makes a path of each, which is many times slower."""

    def __init__(self, ax: Axes, zorder: int) -> None:
        super().__init__()
        self.show(np.empty((0, 3, 2)), np.empty((0, 3)))
        self.set_zorder(zorder)
        ax.add_artist(self)

    def show(self, corners: Array, colours: Array) -> None:
        self._corners, self._colours = corners, np.pad(colours, [(0, 0), (0, 1)], constant_values=1)

    def draw(self, renderer: Any) -> None:
        colours = self._colours[:, None].repeat(3, axis=1)
        renderer.draw_gouraud_triangles(renderer.new_gc(), self._corners, colours, self.get_transform().frozen())


class _Solids:
    """The bodies' triangles, to be drawn from the farthest to the nearest."""

    def __init__(self, scene: Scene, longest: float) -> None:
        self._scene, self._longest = scene, longest
        pieces = [_divided(mesh, longest) for mesh in scene.solids]
        self._corners = [corners for corners, _ in pieces]
        self._normals = [_normals(corners) for corners in self._corners]
        self._colours = [colours for _, colours in pieces]

    def seen(self, frame: int) -> tuple[Array, Array]:
        """The corners on the screen, and the shade, of each triangle that faces the camera."""
        camera, placed, shades = self._scene.camera, [], []
        for k, turn in enumerate(camera @ self._scene.turns[frame]):
            normals = self._normals[k] @ turn.T
            front = np.flatnonzero(normals[:, 2] > 0)
            placed.append(self._corners[k][front].reshape(-1, 3) @ turn.T + camera @ self._scene.centres[frame, k])
            lit = _DARKEST + (1 - _DARKEST) * np.maximum(normals[front] @ _LIGHT, 0)
            shades.append(_visible(self._colours[k][front]) * lit[:, None])
        corners = np.vstack(placed).reshape(-1, 3, 3)
        order, colours = corners[..., 2].sum(axis=1).argsort(), np.vstack(shades)
        # A floor is drawn behind everything, so what has gone through it would seem to lie on it.
        for floor in self._scene.floors:
            tile = floor.vertices[floor.triangles[:1]] @ camera.T
            beneath = (corners.mean(axis=1) - tile[0, 0]) @ _normals(tile)[0] < -self._longest / 10
            colours[beneath] = _paled(colours[beneath])
        return corners[order, :, :2], colours[order]


def _paled(colours: Array) -> Array:
    return 0.6 + 0.3 * colours


def _visible(colours: Array) -> Array:
    """Black shows no shading, and white no outline."""
    return 0.1 + 0.85 * colours


def _normals(corners: Array) -> Array:
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    unit: Array = normals / np.where(lengths > 0, lengths, 1)
    return unit


def _divided(mesh: Mesh, longest: float) -> tuple[Array, Array]:
    """The corners and colours of its triangles, halved until they are short enough to be sorted by depth."""
    corners, colours = mesh.vertices[mesh.triangles], mesh.colours[mesh.triangles[:, 0]]
    while True:
        edges = np.linalg.norm(np.roll(corners, -1, axis=1) - corners, axis=2)
        long = edges.max(axis=1) > longest
        if not long.any():
            return corners, colours
        order: Indices = (edges[long].argmax(axis=1) + np.arange(3)[:, None]) % 3
        a, b, c = corners[np.flatnonzero(long), order]
        corners = np.vstack([corners[~long], np.stack([a, (a + b) / 2, c], 1), np.stack([(a + b) / 2, b, c], 1)])
        colours = np.vstack([colours[~long], colours[long], colours[long]])


def _palette(scene: Scene) -> Image.Image:
    """Greys, and the shades of the scene's colours. A palette fitted to each frame would make them flicker."""
    own, steps = np.unique(scene.colours, axis=0), np.linspace(0, 1, 24)[:, None, None]
    colours = [1 - steps * (1 - own)] if scene.trails or not scene.solids else []
    if scene.solids:
        colours.append(_visible(np.unique(joined(scene.solids).colours, axis=0)) * (_DARKEST + (1 - _DARKEST) * steps))
    if scene.floors:
        colours.append(_paled(colours[-1]))
    swatch = Image.fromarray(np.rint(255 * np.concatenate(colours, axis=1)).astype(np.uint8)).quantize(224)
    shades = np.unique(np.asarray(swatch.convert("RGB")).reshape(-1, 3), axis=0)
    # Pillow matches colours roughly, and would take a very pale one for the background.
    shades = np.vstack([np.arange(255, 0, -8).repeat(3).reshape(-1, 3), shades[shades.min(axis=1) < 240]])
    image = Image.new("P", (1, 1))
    image.putpalette(shades.astype(np.uint8).tobytes())
    return image


def _fading(trails: Trails, frame: int, camera: Array) -> Sequence[Array]:
    """Each trail in pieces, from the oldest."""
    first, last = trails.first[frame], trails.last[frame]
    points = trails.points[first : last + 1].swapaxes(0, 1) @ camera[:2].T
    cuts = np.rint(np.linspace(0, last - first, _FADES + 1)).astype(int)
    return [piece for k in range(_FADES) for piece in points[:, cuts[k] : cuts[k + 1] + 1]]


def _frames(scene: Scene) -> Iterator[Image.Image]:
    screen = scene.camera[:2].T
    shown = np.vstack([scene.hull, *(floor.vertices.reshape(-1, 4, 3).mean(axis=1) for floor in scene.floors)]) @ screen
    low, high = shown.min(axis=0), shown.max(axis=0)
    half = 0.58 * (max((high - low) / [4 / 3, 1]) or 1) * np.array([4 / 3, 1])

    figure = Figure(figsize=(5.6, 4.2), dpi=100)
    canvas, ax = FigureCanvasAgg(figure), figure.add_axes((0, 0, 1, 1))
    (left, bottom), (right, top) = (low + high) / 2 - half, (low + high) / 2 + half
    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.set_axis_off()
    floor = joined(scene.floors)
    _Triangles(ax, 0).show(floor.vertices[floor.triangles] @ screen, floor.colours[floor.triangles[:, 0]])
    ties = LineCollection([], colors=_INK, linewidths=1.2, zorder=1)
    fades = 1 - np.linspace(0.2, 1, _FADES)[:, None, None] * (1 - scene.colours)
    trails = LineCollection([], colors=fades.reshape(-1, 3), linewidths=1.0, zorder=1)
    for collection in (ties, trails):
        ax.add_collection(collection)
    triangles, solids = _Triangles(ax, 2), _Solids(scene, half[1] / 20)
    dots = ax.scatter([], [], s=np.clip(2000 / len(scene.names), 2, 50), linewidths=0, zorder=2)
    if not scene.solids and len(scene.names) <= 7:
        marks = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in scene.colours]
        labels = [" " + printable(name)[:14] for name in scene.names]  # Matplotlib hides one that begins with _
        legend = figure.legend(
            marks, labels, loc="lower right", ncols=7, frameon=False, fontsize=7, handletextpad=-0.4, columnspacing=0.5
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    clock = figure.text(0.02, 0.95, "", color=_INK, family="monospace")
    scale = 10.0 ** np.floor(np.log10(half[0] / 1.5))
    ax.plot(left + 0.04 * half[0] + np.array([0, scale]), [bottom + 0.05 * half[1]] * 2, color=_INK, linewidth=1)
    figure.text(0.02, 0.04, f"{scale:g}{scene.unit}", color=_INK, fontsize=8)

    palette = _palette(scene)
    for frame, caption in enumerate(scene.captions):
        if scene.solids:
            triangles.show(*solids.seen(frame))
            ties.set_segments(list(scene.ties[frame] @ screen))
        else:
            order = (scene.centres[frame] @ scene.camera[2]).argsort(kind="stable")
            dots.set(offsets=scene.centres[frame, order] @ screen, facecolor=scene.colours[order])
        if scene.trails:
            trails.set_segments(_fading(scene.trails, frame, scene.camera))
        clock.set_text(caption)
        canvas.draw()  # type: ignore[no-untyped-call]
        pixels = np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]
        yield Image.fromarray(pixels[..., :3]).quantize(palette=palette, dither=Image.Dither.NONE)

"""`animate`: a run's motion, as a GIF or as a web page."""

from __future__ import annotations

import base64
import html
import itertools
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._checks import Array
from .._errors import ModelError, printable
from . import film, page, scene
from .mesh_files import MeshFiles, Packages
from .solids import file_visuals
from .writing import replacing

_LONGEST_FILM = 60.0


@dataclass(frozen=True, repr=False)
class Animation:
    """The bytes of a GIF in `gif`, or else the text of a page in `html`, and the `path` that was written, if any."""

    gif: bytes | None
    path: Path | None
    html: str | None = None

    def _repr_html_(self) -> str:
        if self.gif is not None:
            return f'<img src="data:image/gif;base64,{base64.b64encode(self.gif).decode()}">'
        source = html.escape(self.html or "")
        return (
            f'<iframe sandbox="allow-scripts" style="width: 100%; height: 500px; border: 0" srcdoc="{source}"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<Animation in {printable(self.path)}>" if self.path else "<Animation>"


def animate(
    t: Array,
    q: Array | None,
    notes: Mapping[str, Any],
    path: str | os.PathLike[str] | None,
    seconds: float | None,
    view: ArrayLike | None,
    *,
    trail: float | None,
    positions: Callable[[Array], ArrayLike] | None,
    meshes: bool,
    packages: Packages | None,
) -> Animation:
    """The arguments are those of `Trajectory.animate`, after a run's times, positions and notes."""
    if q is None:
        raise ModelError("This run has no states to animate, because it was made with save_states=False.")
    seconds = float(np.clip(abs(t[-1] - t[0]), 3, 10)) if seconds is None else _checks.positive("seconds", seconds)
    if seconds > _LONGEST_FILM:
        raise ModelError(f"A film may last at most {_LONGEST_FILM:g} seconds, not {seconds:g}.")
    if trail is not None and (trail := _checks.number("trail", trail)) < 0:
        raise ModelError(f"trail is a length of time, so it must not be negative, but it is {trail}.")
    if not isinstance(meshes, bool | np.bool_):
        raise ModelError(f"meshes must be True or False, but it is {meshes!r:.60}. Their folders go in packages=.")
    files, mechanism = MeshFiles(packages), "bodies" in notes
    if mechanism and positions is not None:
        raise ModelError("positions is for the run of a System. A mechanism's bodies are drawn where they are.")
    if path is None and "ipykernel" not in sys.modules:
        names = (Path(f"animation{f'-{k}' if k > 1 else ''}.gif") for k in itertools.count(1))
        path = next(name for name in names if not name.exists())
    if path is not None and Path(path).suffix.lower() not in (".gif", ".html"):
        raise ModelError(f"The path of an animation must end in .gif or .html, but it is {os.fspath(path)!r}.")

    as_page = path is not None and Path(path).suffix.lower() == ".html"
    medium = page if as_page else film
    rows = scene.frame_rows(t, max(1, min(len(t), round(seconds * medium.FRAMES_PER_SECOND))))
    if as_page:
        page.check(len(rows), 12 * len(notes["bodies"]["names"]) if mechanism else 0 if positions else q[0].size)
    if mechanism:
        visuals = file_visuals(notes, files if meshes else None, medium.TRIANGLES)
        shown = scene.of_mechanism(t, q, rows, view, trail, notes, visuals)
    else:
        shown = scene.of_particles(t, q, rows, view, trail, positions, notes.get("names"))
    gif, text = (None, page.html(shown, seconds)) if as_page else (film.gif(shown, seconds), None)
    if path is not None:
        with replacing(path, "xb") as file:
            file.write(gif or (text or "").encode())
    return Animation(gif, None if path is None else Path(path), text)

"""A URDF's <visual> tags, as JSON data that a run keeps for its films. No mesh file is opened here."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..._checks import Array
from ..._errors import ModelError
from . import links
from .document import Tag


def placed(visual: dict[str, Any], pose: links.Pose) -> dict[str, Any]:
    """The visual of a link that has that pose, in world axes."""
    if "position" not in visual:
        return visual
    position, quaternion = pose.then(links.Pose(np.array(visual["position"]), np.array(visual["quaternion"])))
    return visual | {"position": position.tolist(), "quaternion": quaternion.tolist()}


class Visuals:
    """The dynamics need none of this, so a fault is kept as text, for a film to warn of."""

    def __init__(self, robot: Tag, file: Path) -> None:
        self._file = file.absolute()
        inline = [visual.find("material") for link in robot.all("link") for visual in link.all("visual")]
        coloured = [tag for tag in [*robot.all("material"), *inline] if tag.all("color")]
        self._materials = {tag.attributes.get("name", "").strip(): tag for tag in reversed(coloured)}
        self._materials.pop("", None)

    def of(self, link: Tag, centre: Array) -> Iterator[dict[str, Any]]:
        """Each is like a shape's notes, with a `colour`, and is placed relative to the `centre`."""
        for visual in link.all("visual"):
            try:
                yield self._geometry(visual, centre) | {"colour": self._colour(visual.find("material"))}
            except ModelError as error:
                yield {"kind": "fault", "text": f"{self._file.name}, {str(error).rstrip('.')}"}

    def _geometry(self, visual: Tag, centre: Array) -> dict[str, Any]:
        geometry = visual.find("geometry")
        for mesh in geometry.all("mesh"):
            pose, uniform = links.origin(visual), len(mesh.attributes.get("scale", "").replace(",", " ").split()) == 1
            return {
                "kind": "mesh",
                "file": mesh.text("filename"),
                "folder": str(self._file.parent),
                "size": (mesh.numbers("scale", [1] if uniform else [1, 1, 1]) * np.ones(3)).tolist(),
                "position": (pose.position - centre).tolist(),
                "quaternion": pose.quaternion.tolist(),
            }
        for shape in links.primitives([visual], centre):
            return shape._notes
        geometry.refuse("a <visual> needs a mesh, or a box, sphere, cylinder or capsule with a positive size.")

    def _colour(self, material: Tag) -> list[float] | None:
        if not material.all("color"):
            material = self._materials.get(material.attributes.get("name", "").strip(), material)
        if "rgba" not in material.find("color").attributes:
            return None
        try:
            rgb = material.find("color").numbers("rgba", [0.7, 0.7, 0.7, 1])[:3]
        except ModelError:
            return None  # the shape is still worth drawing
        # Some files count to 255.
        colour: list[float] = np.clip(rgb / (255 if rgb.max() > 2 else 1), 0, 1).tolist()
        return colour

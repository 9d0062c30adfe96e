"""An XML file as a tree of tags, read within limits, with errors that give the line."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn
from xml.parsers import expat

import numpy as np
from bs4.dammit import EncodingDetector, UnicodeDammit

from ..._checks import Array
from ..._errors import ModelError, printable

SIZE_LIMIT, DEPTH_LIMIT = 16 * 2**20, 100
_DECLARATION = re.compile(r"<\?xml\s[^<>]*\?>")
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE | re.ASCII)
_XACRO = "Run xacro on the file first."
#: The tags whose children decide the dynamics.
_OWNERS = ("joint", "inertial")
_OTHER_FORMATS = {"sdf": "an SDF", "gazebo": "an SDF", "mujoco": "an MJCF"}


@dataclass
class Tag:
    name: str
    attributes: dict[str, str]
    line: int
    children: list[Tag] = field(default_factory=list)

    def all(self, name: str) -> list[Tag]:
        return [child for child in self.children if child.name == name]

    def find(self, name: str) -> Tag:
        """The first child of that name, or else an empty tag."""
        return next((child for child in self.children if child.name == name), Tag(name, {}, self.line))

    def refuse(self, reason: str) -> NoReturn:
        raise ModelError(f"line {self.line}: {printable(reason)}")

    def text(self, attribute: str) -> str:
        value = self.attributes.get(attribute, "").strip()
        if not value:
            self.refuse(f"<{self.name}> needs a {attribute!r}.")
        if "${" in value or "$(" in value:
            self.refuse(f"the {attribute} of <{self.name}> is {value!r:.80}. {_XACRO}")
        return value

    def numbers(self, attribute: str, default: list[float], *, finite: bool = True) -> Array:
        """As many as the default has, with spaces or commas between them."""
        if not self.attributes.get(attribute, "").strip():
            return np.array(default, dtype=float)
        text = self.text(attribute)
        words = re.split(r"\s*,\s*|\s+", text.strip(" ,"), maxsplit=len(default))
        # With spaces between some numbers, a comma between digits is more likely a decimal one.
        decimal = re.search(r"\d,\d", text) and re.search(r"[\d.]\s+[-+\d.]", text)
        if len(words) == len(default) and not decimal and all(map(_NUMBER.fullmatch, words)):
            values = np.array(words, dtype=float)
            if not finite or np.isfinite(values).all():
                return values
        wanted = "a finite number" if len(default) == 1 else f"{len(default)} finite numbers"
        advice = " Write decimals with a point." if re.search(r"\d,\d", text) else ""
        self.refuse(f"the {attribute} of <{self.name}> must be {wanted}, but it is {text!r:.80}.{advice}")

    def number(self, attribute: str, default: float, *, finite: bool = True) -> float:
        return float(self.numbers(attribute, [default], finite=finite)[0])


class _Finished(Exception):
    """The root has closed. Whatever follows it is of no account."""


def read(path: Path) -> Tag:
    with open(path, "rb") as file:
        data = file.read(SIZE_LIMIT + 1)
    if len(data) > SIZE_LIMIT:
        raise ModelError(f"the file is larger than {SIZE_LIMIT // 2**20} MiB, which is the limit.")
    if not data:
        raise ModelError("this is not XML: the file is empty.")
    parser, open_tags = expat.ParserCreate(), [Tag("", {}, 0)]

    def start(name: str, attributes: dict[str, str]) -> None:
        tag = Tag(name, attributes, parser.CurrentLineNumber)
        if len(open_tags) == 1 and name != "robot":
            other = (
                f" It is {_OTHER_FORMATS[name]} file, so convert it to URDF first." if name in _OTHER_FORMATS else ""
            )
            tag.refuse(f"a URDF's root tag is <robot>, but this is <{name}>.{other}")
        if len(open_tags) > DEPTH_LIMIT:
            tag.refuse(f"tags are nested more than {DEPTH_LIMIT} deep, which is the limit.")
        unexpanded = name.startswith("xacro:") and name not in ("xacro:property", "xacro:arg")
        if unexpanded and open_tags[-1].name in ("robot", "link", *_OWNERS):
            tag.refuse(f"<{name}> has not been expanded. {_XACRO}")
        open_tags[-1].children.append(tag)
        open_tags.append(tag)

    def words(text: str) -> None:
        # Other programs' tags, such as <gazebo>, may hold joints in their own format.
        ours = text.strip() and len(open_tags) > 3 and open_tags[2].name in ("joint", "link")
        if ours and open_tags[-1].name in ("origin", "axis", "mass") and open_tags[-2].name in _OWNERS:
            open_tags[-1].refuse(f"<{open_tags[-1].name}> takes its numbers as attributes, not as text.")

    def end(name: str) -> None:
        open_tags.pop()
        if len(open_tags) == 1:
            raise _Finished

    def doctype(name: str, system: Any, public: Any, internal: Any) -> None:
        if system or public or internal:
            Tag(name, {}, parser.CurrentLineNumber).refuse(
                "its DOCTYPE can define XML entities, which are not allowed. Write their values in place."
            )

    parser.StartElementHandler, parser.EndElementHandler, parser.StartDoctypeDeclHandler = start, end, doctype
    parser.CharacterDataHandler = words
    try:
        # Editors change a file's encoding without changing what it declares, so Unicode is tried first. The last
        # never fails, or the library would guess, in a way that depends on which other packages are installed.
        declared = EncodingDetector.find_declared_encoding(data) or "utf-8"
        text = UnicodeDammit(data, [json.detect_encoding(data), declared, "cp1252", "latin-1"]).unicode_markup or ""
        # XML allows nothing before the declaration, and by now it has no more to say.
        text = _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), text, count=1)
        parser.Parse(text.replace("\ufeff", ""), True)
    except expat.ExpatError as error:
        raise ModelError(f"line {error.lineno}: this is not XML: {expat.ErrorString(error.code)}.") from None
    except _Finished:
        pass
    return open_tags[0].children[0]

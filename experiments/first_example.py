"""The figure of the README's example, from the README's own code."""

import re
from contextlib import chdir
from tempfile import TemporaryDirectory

from _figures import FOLDER, save

if __name__ == "__main__":
    example, names = re.search(r"```python\n(.*?)```", (FOLDER.parent / "README.md").read_text("utf-8"), re.DOTALL), {}
    with TemporaryDirectory() as folder, chdir(folder):
        exec(example[1], names)
    names["ax"].figure.set_size_inches(6.4, 2.6)
    save(names["ax"].figure, "first-example")

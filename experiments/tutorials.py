"""The tutorials' figures, as their own code draws them."""

import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
from _figures import FOLDER

PAGES = ["tutorial-convergence.md", "tutorial-comparison.md", "own-method.md"]

if __name__ == "__main__":
    matplotlib.rcdefaults()  # as a reader has them
    with TemporaryDirectory() as folder, chdir(folder):
        for page in PAGES:
            text = (FOLDER.parent / "docs" / page).read_text("utf-8")
            exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
        for picture in Path().glob("*.png"):
            shutil.copy(picture, FOLDER)
            print(f"wrote figures/{picture}")

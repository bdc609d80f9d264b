"""Where the recipes and reference runs are."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

# A wheel has them inside the package; a checkout has them beside it.
DATA = _PACKAGE / "data"
if not DATA.is_dir():
    DATA = _PACKAGE.parent / "data"
RECIPES = DATA / "recipes"
RUNS = DATA / "runs"

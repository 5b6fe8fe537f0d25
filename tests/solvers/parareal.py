"""The solver that docs/own-solver.md builds, run from the page itself."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "docs" / "own-solver.md").read_text()
_names = {"__name__": __name__}
exec(re.search(r"```python\n(.*?)```", _PAGE, re.DOTALL).group(1), _names)
Parareal = _names["Parareal"]

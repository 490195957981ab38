"""The page's own files, and the chart library that the `plotly` package ships."""

from importlib.util import find_spec
from pathlib import Path

INDEX = "index.html"
_PAGE = Path(__file__).with_name("page")


def page_files() -> dict[str, Path]:
    """By their paths in the site."""
    # Importing plotly would take longer than all else.
    plotly = find_spec("plotly")
    assert plotly and plotly.origin, "plotly is a dependency"
    own = {f"page/{file.name}": file for file in sorted(_PAGE.iterdir()) if file.suffix in (".js", ".css")}
    chart_library = Path(plotly.origin).parent / "package_data" / "plotly.min.js"
    return {INDEX: _PAGE / INDEX, **own, "page/plotly.min.js": chart_library}

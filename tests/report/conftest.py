import pytest
from matplotlib.figure import Figure


@pytest.fixture
def figures(monkeypatch):
    """The figures of the reports written, by their heading. They are not rendered, to save time."""
    drawn = {}
    monkeypatch.setattr(
        Figure, "savefig", lambda self, *_, **__: drawn.update({self.texts[0].get_text(): self})
    )
    return drawn

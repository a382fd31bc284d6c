"""The figure that a plot makes for itself, which fits its margins to its text as it is drawn.

A figure with a layout engine is drawn twice for each file, so this one has none.
"""

from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine, LayoutEngine, TightLayoutEngine


class FittedFigure(Figure):
    def draw(self, renderer: RendererBase) -> None:
        # While it crops to bbox_inches, savefig holds the axes in place with locators.
        is_placed = any(ax.get_axes_locator() for ax in self.axes)
        if self.axes and not is_placed and self.get_layout_engine() is None:
            self._engine().execute(self)
        super().draw(renderer)

    def _engine(self) -> LayoutEngine:
        """The quicker one, unless the user has added what it would misplace."""
        in_grid = all(ax.get_subplotspec() and ax.get_in_layout() for ax in self.axes)
        if in_grid and not self.legends:
            return TightLayoutEngine(pad=0.5)
        return ConstrainedLayoutEngine()

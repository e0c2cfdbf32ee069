"""Holds the pages, and knows where opening a row and going back lead."""

from collections.abc import Callable

from textual.widgets import ContentSwitcher

from gputop.model.alerts import Alert
from gputop.pools.current import PoolStatus
from gputop.render.pod_rows import NamespaceRow, pod_rows
from gputop.tui.keys import TABS
from gputop.tui.pages.alerts import AlertRow, AlertsPage
from gputop.tui.pages.base import Page
from gputop.tui.pages.events import EventsPage
from gputop.tui.pages.guard import GuardPage
from gputop.tui.pages.lists import PendingPage, TargetsPage
from gputop.tui.pages.map import MapPage
from gputop.tui.pages.node import NodePage
from gputop.tui.pages.nodes import NodesPage
from gputop.tui.pages.pods import NamespacesPage, PodsPage
from gputop.tui.pages.pools import PoolsPage
from gputop.tui.view_context import ViewContext


class PageSwitcher(ContentSwitcher):
    """Shows one page at a time. `context_for` returns what a page is to show."""

    def __init__(self, context_for: Callable[[Page], ViewContext]) -> None:
        self._node_page = NodePage()
        pages = (
            NodesPage(),
            PodsPage(),
            NamespacesPage(),
            TargetsPage(),
            PendingPage(),
            EventsPage(),
            AlertsPage(),
            MapPage(),
            PoolsPage(),
            GuardPage(),
            self._node_page,
        )
        super().__init__(*pages, initial=TABS[0], id="pages")
        self.tab = TABS[0]
        """The id of the current page or, in a node, of the page that it was opened from."""
        self._pages: dict[str, Page] = {str(page.id): page for page in pages}
        self._context_for = context_for

    @property
    def page(self) -> Page:
        return self._pages[self.current or self.tab]

    def show_tab(self, name: str, query: str | None = None) -> None:
        """Show a tab's page. `query` replaces its filter."""
        self.tab = self.current = name
        if query is not None:
            self.page.query_text = query

    def clear_marks(self) -> None:
        for page in self._pages.values():
            page.marks.clear()

    def go_back(self) -> None:
        """Clear the filter, or else the marks, or else leave the node page."""
        page = self.page
        if page.query_text:
            page.query_text = ""
        elif page.marks:
            page.marks.clear()
        else:
            self.current = self.tab

    def open_row(self) -> None:
        """Open the current row: a namespace's pods, a pool's nodes, an alert's object, or else its node."""
        page, row = self.page, self.page.current_row
        if isinstance(row, NamespaceRow):
            self.show_tab("pods", f"{row.name}/")
        elif isinstance(row, PoolStatus):
            self.show_tab("nodes", f"-l {row.selector}" if row.selector else "")
        elif isinstance(row, AlertRow):
            self._open_subject(row.alert)
        elif page is not self._node_page and (node := page.cursor_node()):
            self._open_node(node, row)

    def _open_node(self, node: str, row: object) -> None:
        self._node_page.query_text = ""
        self._node_page.open(node, self._context_for(self._node_page), row)
        self.current = self._node_page.id

    def _open_subject(self, alert: Alert) -> None:
        """Show what an alert is about: its pod, its GPU, its node or its namespace, or else the targets."""
        fleet = self._context_for(self.page).fleet
        if pending := next((pod for pod in fleet.pending if pod.key == alert.pod), None):
            self.show_tab("waiting", "")
            self.page.show(self._context_for(self.page))
            self.page.table.move_to(pending.uid)
        elif node := alert.node or next(
            (pod.spec.node_name for pod in fleet.all_pods() if pod.key == alert.pod), ""
        ):
            rows = pod_rows(fleet.by_name[node]) if node in fleet.by_name else ()
            self._open_node(node, next((row for row in rows if row.use.key == alert.pod), alert))
        elif namespace := alert.labels.get("namespace"):
            self.show_tab("pods", f"{namespace}/")
        else:
            self.show_tab("targets")

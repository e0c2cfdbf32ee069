"""Grafana's JSON for the few kinds of panel that the dashboards use."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]

DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
PLACEHOLDER = "(placeholder)"
"""The value of every label of a table's placeholder series. No node or namespace can have this name."""
_GRID_COLUMNS = 24
_LINK_PARAMETERS = "${datasource:queryparam}&${cluster:queryparam}&${__url_time_range}"
_DRILL_DOWN = {"node": "gputop-node", "namespace": "gputop-pods"}


class Panel(NamedTuple):
    """A panel's height in grid rows, and its JSON without an id or a position."""

    height: int
    body: Json


class Column(NamedTuple):
    """A column of a table panel."""

    title: str
    unit: str
    query: str


def _panel(kind: str, title: str, description: str, height: int, **rest: object) -> Panel:
    return Panel(
        height, {"type": kind, "title": title, "description": description, "datasource": DATA_SOURCE, **rest}
    )


def _target(index: int, query: str, *, instant: bool, **rest: str) -> Json:
    return {
        "refId": chr(ord("A") + index),
        "datasource": DATA_SOURCE,
        "expr": " ".join(query.split()),
        "instant": instant,
        "range": not instant,
        **rest,
    }


def _stat(title: str, description: str, query: str, defaults: Json, color_mode: str) -> Panel:
    return _panel(
        "stat",
        title,
        description,
        4,
        targets=[_target(0, query, instant=True)],
        fieldConfig={"defaults": defaults, "overrides": []},
        options={
            "colorMode": color_mode,
            "graphMode": "none",
            "reduceOptions": {"calcs": ["lastNotNull"], "values": False},
        },
    )


def stat(title: str, description: str, unit: str, query: str) -> Panel:
    """Return a panel that shows a single number."""
    return _stat(title, description, query, {"unit": unit, "noValue": "–"}, "none")


def verdict(title: str, description: str, query: str) -> Panel:
    """Return a panel that shows whether a target is met.

    The query must return 1 if the target is met, 0 if it is missed, and no series if that is unknown.
    """
    states = {"0": {"text": "missed", "color": "red"}, "1": {"text": "met", "color": "green"}}
    defaults = {
        "unit": "none",
        "noValue": "unknown",
        "color": {"mode": "fixed", "fixedColor": "text"},
        "mappings": [{"type": "value", "options": states}],
    }
    return _stat(title, description, query, defaults, "value")


def graph(
    title: str, description: str, unit: str, queries: Mapping[str, str], *, stacked: bool = False
) -> Panel:
    """Return a time series panel. `queries` maps each legend to its query.

    A series whose legend starts with `limit` is drawn dashed, and is never stacked.
    """
    custom = {
        "fillOpacity": 40 if stacked else 0,
        "showPoints": "never",
        "spanNulls": False,
        "stacking": {"mode": "normal" if stacked else "none"},
    }
    limit = {
        "custom.lineStyle": {"fill": "dash", "dash": [10, 10]},
        "custom.fillOpacity": 0,
        "custom.stacking": {"mode": "none"},
        "color": {"mode": "fixed", "fixedColor": "red"},
    }
    overrides = [_override("byRegexp", "/^limit.*/", limit)]
    return _panel(
        "timeseries",
        title,
        description,
        8,
        targets=[
            _target(index, query, instant=False, legendFormat=legend)
            for index, (legend, query) in enumerate(queries.items())
        ],
        fieldConfig={
            "defaults": {"unit": unit, "min": 0, "color": {"mode": "palette-classic"}, "custom": custom},
            "overrides": overrides if any(legend.startswith("limit") for legend in queries) else [],
        },
        options={
            "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
    )


def _override(matcher: str, subject: str, properties: Json) -> Json:
    return {
        "matcher": {"id": matcher, "options": subject},
        "properties": [{"id": name, "value": value} for name, value in properties.items()],
    }


def _drill_down(label: str) -> Json:
    url = f"/d/{_DRILL_DOWN[label]}?var-{label}=${{__value.raw}}&{_LINK_PARAMETERS}"
    return _override("byName", label, {"links": [{"title": f"Open this {label}", "url": url}]})


def _placeholder_series(labels: Sequence[str]) -> str:
    query = "vector(0)"
    for label in labels:
        query = f'label_replace({query}, "{label}", "{PLACEHOLDER}", "", "")'
    return query


def _drop_placeholder_row(label: str) -> Json:
    condition = {"fieldName": label, "config": {"id": "equal", "options": {"value": PLACEHOLDER}}}
    return {"id": "filterByValue", "options": {"type": "exclude", "match": "any", "filters": [condition]}}


def table(title: str, description: str, labels: str, *columns: Column, height: int = 9) -> Panel:
    """Return a table panel with a row for each combination of `labels`, sorted by the first column.

    Every column's query must keep exactly those labels.
    """
    keys = labels.split(", ")
    queries = [column.query for column in columns]
    fields = ["Value"]
    merge: list[Json] = []
    if len(columns) > 1:
        # Grafana adds the query's letter to the value's name only when there are several queries.
        fields = [f"Value #{chr(ord('A') + i)}" for i in range(len(columns))]
        # Grafana indexes the rows by the labels that all results have, and scans those that share a key.
        # An empty result has no labels, which makes the merge quadratic. So each gets a series with them all.
        queries = [f"{query} or {_placeholder_series(keys)}" for query in queries]
        merge = [{"id": "merge", "options": {}}, _drop_placeholder_row(keys[0])]
    arrangement = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate([*keys, *fields])},
        "renameByName": {field: column.title for field, column in zip(fields, columns, strict=True)},
    }
    units = [_override("byName", column.title, {"unit": column.unit}) for column in columns]
    return _panel(
        "table",
        title,
        description,
        height,
        targets=[_target(i, query, instant=True, format="table") for i, query in enumerate(queries)],
        transformations=[*merge, {"id": "organize", "options": arrangement}],
        fieldConfig={
            "defaults": {"noValue": "–", "custom": {"filterable": True}},
            "overrides": units + [_drill_down(key) for key in keys if key in _DRILL_DOWN],
        },
        options={"showHeader": True, "sortBy": [{"displayName": columns[0].title, "desc": True}]},
    )


def _variable(name: str, query: str, *, many: bool, regex: str = "") -> Json:
    variable = {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": DATA_SOURCE,
        "query": query,
        "refresh": 2,
        "sort": 1,
    }
    if regex:
        variable["regex"] = regex
    if many:
        variable |= {"multi": True, "includeAll": True, "allValue": ".*"}
        variable["current"] = {"text": "All", "value": "$__all"}
    return variable


def _node_variable() -> Json:
    """Return the variable of the nodes that the node exporters or the cluster exporter know.

    `label_values` takes one selector, and Google's managed service refuses one that matches two metric names.
    """
    nodes = " or ".join(
        f'group by (node) (last_over_time({name}{{cluster="$cluster"}}[$__range]))'
        for name in ("gputop_node_exporter_info", "gputop_node_info")
    )
    return _variable("node", f"query_result({nodes})", many=True, regex='/node="([^"]+)"/')


def dashboard(uid: str, title: str, description: str, *rows: Sequence[Panel]) -> Json:
    """Return a dashboard's JSON. The panels of each row share its width evenly."""
    panels: list[Json] = []
    top = 0
    for row in rows:
        width, height = _GRID_COLUMNS // len(row), max(panel.height for panel in row)
        for index, panel in enumerate(row):
            position = {"x": index * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": position, **panel.body})
        top += height
    variables = [
        {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
        # Without a cluster label this is empty, and cluster="" then matches every series.
        _variable("cluster", "label_values(gputop_build_info, cluster)", many=False),
        _node_variable(),
        _variable("namespace", 'label_values(gputop_pod_info{cluster="$cluster"}, namespace)', many=True),
    ]
    dashboard_links = {
        "type": "dashboards",
        "title": "gputop",
        "tags": ["gputop"],
        "asDropdown": False,
        "includeVars": True,
        "keepTime": True,
        "targetBlank": False,
        "icon": "dashboard",
        "tooltip": "",
    }
    return {
        "uid": f"gputop-{uid}",
        "title": f"gputop / {title}",
        "description": description,
        "tags": ["gputop"],
        "schemaVersion": 39,
        "editable": True,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-3h", "to": "now"},
        "links": [dashboard_links],
        "templating": {"list": variables},
        "panels": panels,
    }

"""Sortable tables. A row's `go` is how clicking it changes the view. assets/grids.js formats the cells."""

from collections.abc import Sequence
from typing import Any

from dash_ag_grid import AgGrid

from memviz.dashboard.widgets import Node


def words(
    field: str, title: str, tip: str | None = None, *, flex: float = 1, code: bool = False
) -> dict[str, Any]:
    column = {"field": field, "headerName": title, "headerTooltip": tip, "flex": flex, "minWidth": 110}
    return column | {"cellClass": "code" if code else None}


def figure(field: str, title: str, kind: str, tip: str | None = None, width: int = 112) -> dict[str, Any]:
    """`kind` is size, count, duration or share."""
    return {
        "field": field,
        "headerName": title,
        "headerTooltip": tip,
        "type": "rightAligned",
        "width": width,
        "valueFormatter": {"function": f"{kind}(params.value)"},
        "cellClassRules": {"faint": "!params.value"},
        "getQuickFilterText": {"function": "''"},
        "sortingOrder": ["desc", "asc"],
    }


def grid(name: str, columns: Sequence[dict[str, Any]], empty: str) -> Node:
    return AgGrid(
        id=f"{name}-grid",
        columnDefs=list(columns),
        rowData=[],
        getRowId="params.data.go",
        defaultColDef={"cellDataType": False, "suppressMovable": True},
        dashGridOptions={
            "rowHeight": 30,
            "headerHeight": 32,
            "tooltipShowDelay": 200,
            "animateRows": False,
            "localeText": {"noRowsToShow": empty, "noMatchingRows": "Nothing matches."},
        },
        className="grid",
        style={"height": None},
    )

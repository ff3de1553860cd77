"""Every panel of the page."""

from memviz.dashboard.panels import (
    advice,
    block,
    compare,
    findings,
    header,
    marks,
    moment,
    pictures,
    ranks,
    sites,
    verdict,
    what_if,
)

PANELS = {
    panel.name: panel
    for module in (
        header,
        verdict,
        findings,
        pictures,
        marks,
        moment,
        block,
        sites,
        advice,
        what_if,
        compare,
        ranks,
    )
    for panel in module.PANELS
}

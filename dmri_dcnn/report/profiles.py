"""Group profiles along the bundles, with the significant stretches shaded."""

from functools import partial

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from dmri_dcnn.report.analysis import ALPHA, Analysis, Measure
from dmri_dcnn.report.canvas import INK, SHADE, Panel, Picture, draw, line_style, shortened
from dmri_dcnn.report.nulls import NULL_CAPTION, null_legend, null_panel
from dmri_dcnn.report.wording import number, series

_SHADING = (
    f"Grey stretches are nodes with p_fwe ≤ {ALPHA}, corrected over all nodes of all tested "
    f"bundles. That test uses everything a node holds, not only the measure drawn."
)


def bundle_title(analysis: Analysis, bundle: str) -> str:
    p = analysis.tested.loc[bundle, "p_fwe"]
    return f"{shortened(bundle)}\np_fwe = {number(p)}{' *' if p <= ALPHA else ''}"


def _along_axis(analysis: Analysis, bundle: str, label: str, axes: Axes) -> None:
    first, last = analysis.along(bundle).index[[0, -1]]
    for start, stop in analysis.stretches(bundle):
        axes.axvspan(start - 0.5, stop + 0.5, color=SHADE, linewidth=0, zorder=0)
    ticks = first, (first + last) // 2, last
    start_name, stop_name = analysis.ends(bundle) or ("", "")
    axes.set_xticks(ticks, [f"{first}\n{start_name}", f"{ticks[1]}\nnode", f"{last}\n{stop_name}"])
    for text, side in zip(axes.get_xticklabels(), ("left", "center", "right"), strict=True):
        text.set(horizontalalignment=side)
    axes.set(xlim=(first - 0.5, last + 0.5), ylabel=label)
    axes.locator_params("y", nbins=4, steps=[1, 2, 5, 10], min_n_ticks=3)


def _band_style(analysis: Analysis, index: int) -> dict:
    """Return a band's style; where bands can overlap, each is edged with its group's dashes."""
    line = line_style(index)
    return {
        "facecolor": (line["color"], 0.2),
        "edgecolor": line["color"] if len(analysis.contrasts) > 1 else "none",
        "linestyle": line["linestyle"],
        "linewidth": 0.4,
    }


def _means(analysis: Analysis, bundle: str, measure: Measure, axes: Axes) -> None:
    along = analysis.along(bundle)
    for index, level in enumerate(analysis.levels):
        means = measure.scale * along[f"{measure.column}_mean_{level}"]
        axes.plot(along.index, means, **line_style(index))
    _along_axis(analysis, bundle, measure.label, axes)


def _effects(analysis: Analysis, bundle: str, measure: Measure, axes: Axes) -> None:
    along, signed = analysis.along(bundle), measure in analysis.scalars
    stem = f"{measure.column}_{analysis.effect}" if signed else measure.column
    axes.axhline(0, color=INK, linewidth=0.5)
    for index, suffix in enumerate(analysis.contrasts, bool(analysis.levels)):
        value, low, high = (
            measure.scale * along[stem + suffix + end] for end in ("", "_low", "_high")
        )
        axes.plot(along.index, value, **line_style(index))
        axes.fill_between(along.index, low, high, **_band_style(analysis, index))
    _along_axis(analysis, bundle, measure.label, axes)


def _overview_panel(analysis: Analysis, bundle: str, axes: Axes) -> None:
    measure, along = analysis.leading, analysis.along(bundle)
    axes.set_title(bundle_title(analysis, bundle))
    if not analysis.levels:
        _effects(analysis, bundle, measure, axes)
        axes.set_ylabel(f"Slope of {measure.label}")
        return
    _means(analysis, bundle, measure, axes)
    reference = along[f"{measure.column}_mean_{analysis.levels[0]}"]
    for index, suffix in enumerate(analysis.contrasts, 1):
        low, high = (
            measure.scale * (reference + along[f"{measure.column}_diff{suffix}_{end}"])
            for end in ("low", "high")
        )
        axes.fill_between(along.index, low, high, **_band_style(analysis, index))


def _legend(analysis: Analysis, band: str) -> list[tuple[Artist, str]]:
    names = analysis.levels or [f"slope on {analysis.options['group']}"]
    bands = (
        (Patch(**_band_style(analysis, index)), f"{band}, {shortened(level)}" if suffix else band)
        for index, (suffix, level) in enumerate(analysis.contrasts.items(), bool(analysis.levels))
    )
    return [
        *((Line2D([], [], **line_style(index)), name) for index, name in enumerate(names)),
        *bands,
        (Patch(color=SHADE), f"node p_fwe ≤ {ALPHA}"),
    ]


def _adjustment(analysis: Analysis) -> str:
    names = analysis.adjusted_for
    return f"adjusted for {series(names)}" if names else "not adjusted for anything"


def overview(analysis: Analysis) -> Picture:
    """Draw the leading measure along every tested bundle."""
    name, group = analysis.leading.name, analysis.options["group"]
    if analysis.levels:
        heading, band = f"Mean {name} along each bundle, by {group}", "95% CI of the difference"
        drawn = (
            f"Lines are the groups' mean {name}, {_adjustment(analysis)}. A band is the pointwise "
            f"95% interval of a group's difference from {analysis.levels[0]}, drawn about its line."
        )
    else:
        heading, band = f"Change in {name} per unit of {group}, along each bundle", "95% CI"
        drawn = (
            f"The line is the change in {name} per unit of {group}, {_adjustment(analysis)}, and "
            f"the band its pointwise 95% interval."
        )
    return draw(
        "profiles",
        f"{drawn} {_SHADING} Titles give the whole bundle's p_fwe, with * at {ALPHA} or less.",
        [partial(_overview_panel, analysis, bundle) for bundle in analysis.tested.index],
        _legend(analysis, band),
        heading=heading,
        margins=(0.52 if analysis.levels else 0.66, 0.36, 0.4),
    )


def _titled(title: str, panel: Panel, axes: Axes) -> None:
    panel(axes)
    axes.set_title(title)


def close_up(analysis: Analysis, bundle: str) -> Picture:
    """Draw every measure along one bundle, and the null distribution of each part of its test."""
    group, row = analysis.options["group"], analysis.tested.loc[bundle]
    if analysis.levels:
        signed = unsigned = f"Difference from {shortened(analysis.levels[0], 12)}"
        drawn = f"The groups' means, and each one's difference from {analysis.levels[0]}"
        titled = [("Group means", _means, measure) for measure in analysis.scalars]
    else:
        signed, unsigned = (f"Per {step} of {shortened(group, 16)}" for step in ("unit", "SD"))
        drawn, titled = f"The change with {group}", []
    titled += [(signed, _effects, measure) for measure in analysis.scalars]
    if len(analysis.scalars) not in (1, 2, 4):  # Rows would not line up, so pair the panels.
        titled.sort(key=lambda panel: analysis.scalars.index(panel[2]))
    titled += [(unsigned, _effects, measure) for measure in analysis.lengths]
    panels: list[Panel] = [
        partial(_titled, title, partial(paint, analysis, bundle, measure))
        for title, paint, measure in titled
    ]
    parts = [part for part in ("dcnn", "profile", "fa") if bundle in analysis.nulls.get(part, ())]
    panels += [partial(null_panel, analysis, part, bundle, "") for part in parts]
    lengths = "".join(
        f" {measure.name} has no sign, so noise alone lifts it above 0."
        for measure in analysis.lengths
    )
    return draw(
        f"bundle-{bundle}",
        f"{bundle}. {drawn}, {_adjustment(analysis)}, with pointwise 95% intervals.{lengths} "
        f"{_SHADING} Last come the null distributions behind the uncorrected "
        f"{series(f'p_{part}' for part in parts)}. {NULL_CAPTION}",
        panels,
        [*_legend(analysis, "95% CI"), *null_legend()],
        heading=f"{shortened(bundle, 60)}: p = {number(row['p'])}, p_fwe = {number(row['p_fwe'])}",
        columns=4 if len(analysis.scalars) > 2 else None,
        margins=(0.56 if analysis.levels else 0.66, 0.24, 0.4),
    )

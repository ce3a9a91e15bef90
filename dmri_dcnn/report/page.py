"""Put the tables, figures and methods on one page that needs no other file."""

import base64
import shlex
from collections.abc import Sequence
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined

from dmri_dcnn.report import tables
from dmri_dcnn.report.analysis import ALPHA, Analysis
from dmri_dcnn.report.anatomy import anatomy
from dmri_dcnn.report.canvas import Picture
from dmri_dcnn.report.demographics import demographics, scan_quality
from dmri_dcnn.report.methods import methods
from dmri_dcnn.report.nulls import null_distributions
from dmri_dcnn.report.profiles import close_up, overview
from dmri_dcnn.report.references import cited_in
from dmri_dcnn.report.wording import counted, number, series

_MOST_CLOSE_UPS = 6


def _template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dmri_dcnn.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        base64=lambda content: base64.b64encode(content).decode(),
        command=shlex.join,
        counted=counted,
        number=number,
        series=series,
    )
    return environment


def render(analysis: Analysis, close_ups: Sequence[str] = ()) -> tuple[str, list[Picture]]:
    """Return the page and its figures.

    By default, the strongest findings get a figure of their own.
    """
    tested, text = analysis.tested, methods(analysis)
    chosen = close_ups or analysis.findings[:_MOST_CLOSE_UPS] or [tested["p"].idxmin()]
    profiles, located, nulls = overview(analysis), anatomy(analysis), null_distributions(analysis)
    details = [close_up(analysis, bundle) for bundle in chosen]
    page = (
        _template_environment()
        .get_template("report.html")
        .render(
            analysis=analysis,
            options=analysis.options,
            alpha=ALPHA,
            written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
            significant=[name for name in analysis.findings if tested.loc[name, "p_fwe"] <= ALPHA],
            smallest_p=tested["p_min"].max(),
            not_shown=[name for name in analysis.findings if name not in chosen],
            pvalues=tables.pvalue_table(analysis),
            effects=tables.effect_table(analysis),
            measures=tables.measure_table(analysis),
            counts=tables.count_table(analysis),
            absences=tables.absence_table(analysis),
            flags=tables.flag_table(analysis),
            turned=tables.turned_table(analysis),
            demographics=demographics(analysis),
            quality=scan_quality(analysis),
            profiles=profiles,
            details=details,
            anatomy=located,
            nulls=nulls,
            methods=text,
            references=cited_in(text),
        )
    )
    return page, [picture for picture in (profiles, *details, located, nulls) if picture]

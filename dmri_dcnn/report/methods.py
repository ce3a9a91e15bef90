"""A methods text that says what this analysis did, and nothing that it did not."""

from collections.abc import Iterator

from dmri_dcnn.kinds.tensor import Tensors
from dmri_dcnn.measures import TENSOR, label_of
from dmri_dcnn.report.analysis import Analysis
from dmri_dcnn.report.wording import counted, number, series, span

_TENSOR_FITS = {
    "wls": "weighted linear least squares (Salvador et al., 2005)",
    "nlls": "non-linear least squares in DIPY (Garyfallidis et al., 2014)",
    "restore": "RESTORE (Chang et al., 2005) in DIPY (Garyfallidis et al., 2014)",
}
_ODF_FITS = {
    "csa": "the constant-solid-angle model (Aganj et al., 2010)",
    "shore": "the SHORE model (Merlet and Deriche, 2013)",
}
_NETWORKS = {
    "dcnn": "a dilated convolutional network for manifold-valued sequences (Zhen et al., 2019)",
    "spd-sru": "a statistical recurrent unit for positive definite matrices (Chakraborty et al., "
    "2018), with its means in that metric,",
}
_TECHNICAL = {
    "noise": "noise level (from the residuals of the fit)",
    "size": "size (from its bundles' centre lines)",
}


def _maps(analysis: Analysis) -> list[str]:
    return analysis.stages["options"].get("maps", [])


def _means(analysis: Analysis) -> Iterator[str]:
    """Say what was taken at each node of a scan."""
    maps = _maps(analysis)
    derived = [label_of(name) for name in analysis.chosen if name not in (*maps, "fa")]
    if TENSOR in analysis.chosen or not analysis.chosen:
        yield analysis.kind.mean_in_words
    elif derived:
        yield f"the {series(derived)} of {Tensors.mean_in_words}"
    if "fa" in analysis.chosen and "fa" not in maps:
        yield "the weighted mean of the tensors' FA"
    if maps:
        yield f"the weighted mean of each scan's existing map of {series(map(label_of, maps))}"


def _fitting(analysis: Analysis) -> Iterator[str]:
    fit, quality = analysis.stages["fit"], analysis.stages["quality"]
    scans = [quality[scan] for scan in analysis.included["participant_id"].unique()]
    fitted = [qc for qc in scans if qc["shells"]]
    protocols = " or ".join(f"({name})" for name in sorted({qc["protocol"] for qc in fitted}))
    if analysis.stages["odf_order"]:
        yield (
            f"Orientation distribution functions (ODFs) were fitted with {_ODF_FITS[fit['name']]} "
            f"of order {fit['order']}, using DIPY (Garyfallidis et al., 2014), to the b = 0 "
            f"volumes and all shells {protocols}, with b in s/mm²."
        )
    elif fitted:
        yield (
            f"Diffusion tensors were fitted by {_TENSOR_FITS[fit['method']]} to the b = 0 volumes "
            f"and these shells {protocols}, with b in s/mm²."
        )
    if {*analysis.chosen} - {*_maps(analysis)} and (given := len(scans) - len(fitted)):
        yield f"The diffusion tensors of {counted(given, 'scan')} had been fitted beforehand."


def _sampling(analysis: Analysis) -> Iterator[str]:
    nodes = span(analysis.nodes["bundle"].value_counts())
    if analysis.source == "profiles":
        held = analysis.kind.point_in_words
        if TENSOR not in analysis.chosen:
            held = series(map(label_of, analysis.chosen))
        held += f", beside {series(analysis.beside_tensor)}" if analysis.beside_tensor else ""
        yield f"Tract profiles of {nodes} nodes were read from tables, each node holding {held}."
        return
    if analysis.source == "tracula":
        yield "Bundles were reconstructed with TRACULA (Yendiki et al., 2011)."
    yield from _fitting(analysis)
    yield (
        f"Each bundle was sampled at {nodes} equally spaced nodes along its centre line, taking "
        f"{series(_means(analysis))} where its streamlines cross each node's plane."
    )
    yield (
        "Each scan was rotated into a common frame, found by generalised Procrustes analysis of "
        "the centre lines."
    )


def _missing_data(analysis: Analysis) -> Iterator[str]:
    if filled := int(analysis.included["filled_nodes"].sum()):
        total = analysis.included["bundle"].map(analysis.nodes["bundle"].value_counts()).sum()
        yield (
            f"Missing nodes ({filled} of {total}) were filled in by interpolating the scan's "
            f"deviation from the cohort's mean, blind to groups."
        )
    scans = analysis.included["participant_id"].nunique()
    if absent := analysis.subjects["participant_id"].nunique() - scans:
        yield f"Of {scans + absent} scans, {absent} did not enter the analysis."
    if analysis.included["bundle"].value_counts().min() < scans:
        yield (
            "Where one of a scan's bundles was absent or excluded, or lacked over a quarter of "
            "its nodes, the scan was left out of that bundle only."
        )


def _question(analysis: Analysis) -> Iterator[str]:
    options, design, tested = analysis.options, analysis.design, analysis.tested
    bundles = counted(len(tested), "bundle")
    software = f"dmri-dcnn {analysis.record['versions']['dmri-dcnn']}"
    if analysis.levels:
        sizes = series(f"{level} (n = {span(tested[f'n_{level}'])})" for level in analysis.levels)
        omnibus = ", by one test of any difference among them" if len(analysis.levels) > 2 else ""
        yield f"Using {software}, we compared {sizes} in {bundles}{omnibus}."
    else:
        yield (
            f"Using {software}, we tested the linear association with {options['group']} "
            f"(n = {span(tested['n'])}) in {bundles}."
        )
    if untested := [name for name in analysis.pvalues["bundle"] if name not in tested.index]:
        yield f"The data did not allow a test of {series(untested)}."
    if design.unit.max() + 1 < len(design.unit):
        yield "Repeated scans of one person were averaged, and labels were permuted between people."
    elif options["person"] and design.table[options["person"]].duplicated().any():
        yield "Scans were compared, and their labels permuted, within each person."
    if design.covariates:
        yield f"The model adjusted for {series(design.covariates)}."
    if options["blocks"]:
        yield f"Each level of {options['blocks']} had its own intercept and permutations."
    if technical := analysis.record["scan_covariates"]:
        few = analysis.unadjusted
        exception = f", except in {series(few)}, with too few subjects" if few else ""
        measures = series(_TECHNICAL.get(name, f"head {name}") for name in technical)
        yield f"The tests adjusted for each scan's {measures}{exception}."
        if options["test"] != "dcnn" and not analysis.overall.empty:
            yield "The profile test left out any of these that showed no sign of acting (p > 0.25)."


def _statistics(analysis: Analysis) -> Iterator[str]:
    options = analysis.options
    network = options["model"].upper()
    yield analysis.kind.geometry_in_words(options["geometry"])
    if beside := analysis.beside_tensor:
        second = ", and by a second network whose statistic was added to the tensors'"
        second *= options["test"] != "profile"
        yield f"Beside them, values of {series(beside)} were compared on a linear scale{second}."
    if options["test"] != "profile":
        groups = (
            "each group"
            if analysis.levels
            else f"one standard deviation below and above the mean of {options['group']}"
        )
        tuning = (
            "approximated to first order"
            if options["method"] == "linear"
            else "repeated for every permutation"
        )
        yield (
            f"For the {network} test, {_NETWORKS[options['model']]} was pre-trained, blind to "
            f"labels, to predict each node's deviation from the cohort's template from the nodes "
            f"before it, and then fine-tuned "
            f"to {groups} ({options['steps']} steps of gradient descent, {tuning}); the statistic "
            f"was the studentised squared distance between the fine-tuned weights."
        )
    if options["test"] != "profile" and analysis.record.get("noise_from_other_bundles"):
        yield (
            f"To discount noise, the score of the scans' roughness in the other bundles was "
            f"subtracted from the {network} statistic."
        )
    if options["test"] != "profile" and len(analysis.levels) and not analysis.overall.empty:
        yield (
            "Where a smaller group was the more variable, a twentieth of the score of the scans' "
            f"log variance was subtracted from the {network} statistic."
        )
    if options["test"] != "dcnn":
        yield from _profile_test(analysis)
    if options["test"] == "joint":
        share = analysis.record["dcnn_share"]
        how = "smallest weighted p" if analysis.overall.empty else "weighted harmonic mean p"
        yield (
            f"The two tests were joined by their {how} over the same permutations "
            f"(for the full sample, weights {number(share)} for the {network} and "
            f"{number(1 - share)} for the profile)."
        )


def _profile_test(analysis: Analysis) -> Iterator[str]:
    changes = series(
        dict.fromkeys([*(m.name for m in analysis.scalars), *analysis.kind.changes_in_words])
    )
    if analysis.overall.empty:  # These results are of release 0.1.
        yield (
            "For the profile test, deviations from the template were averaged over windows of "
            "several widths, with and without whitening along the bundle and with outlying "
            "subjects down-weighted; heteroscedasticity-robust scores were then pooled over the "
            "windows."
        )
    else:
        yield (
            f"For the profile test, standardised deviations from the template in {changes} were "
            f"averaged over wide windows (for broad changes, after winsorising) and over narrow "
            f"ones (for focal changes, after whitening along the bundle). "
            f"Heteroscedasticity-robust "
            f"likelihood ratios were averaged over windows and measures, and the parts joined by "
            f"their weighted harmonic mean p (Wilson, 2019). Where a smaller group was the more "
            f"variable, it was weighted by its inverse variance before permuting."
        )
    if analysis.kind.has_direction:
        yield (
            "Diffusivity and planarity were measured along both the template's and the "
            "subject's axes, and each window counted by the weaker of the two scores."
        )


def _inference(analysis: Analysis) -> Iterator[str]:
    options, tested = analysis.options, analysis.tested
    exact = tested["exact"] == "yes"
    drawn = f"{options['permutations']} random permutations (seed {options['seed']})"
    every = (
        f"all {span(tested['relabellings'][exact])} distinct permutations" if exact.any() else ""
    )
    if exact.all():
        source = every
    else:
        source = f"{drawn}, counting the observed labelling as one more"
        source += f", or in {series(tested.index[exact])} from {every}" if exact.any() else ""
    scheme = "; the predictor's residuals were permuted (Dekker et al., 2007)"
    has_nuisance = analysis.design.covariates or options["blocks"]
    yield f"P-values came from {source}{scheme if has_nuisance else ''}."
    if len(tested) > 1:
        shared = len(next(iter(analysis.nulls["joint"].values())))
        basis = f" on {drawn}" if exact.all() and (tested["relabellings"] != shared).any() else ""
        yield (
            f"They were corrected over the {len(tested)} bundles for the family-wise error, by the "
            f"step-down minimum-p method (Westfall and Young, 1993){basis}, and for the false "
            f"discovery rate (Benjamini and Hochberg, 1995)."
        )
    yield (
        f"Single nodes were tested by a score statistic, corrected by its maximum over all "
        f"{len(analysis.nodes)} nodes."
    )
    if len(analysis.scalars) > 1 and len(analysis.measures):
        yield "Each measure was also tested alone, and corrected over bundles and measures."
    if len(tested) > 1 and len(analysis.overall):
        yield (
            "All bundles were also tested together, by each subject's mean over them and by "
            "Fisher's sum of their log p."
        )
    yield "Effect sizes have 95% intervals that allow for unequal variances, and are not corrected."


def methods(analysis: Analysis) -> str:
    """Return the methods paragraph of an analysis."""
    parts = (_sampling, _missing_data, _question, _statistics, _inference)
    return " ".join(sentence for part in parts for sentence in part(analysis))

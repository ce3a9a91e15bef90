"""The ``train``, ``evaluate`` and ``predict`` commands."""

import math
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from dmri_dcnn.cli import options
from dmri_dcnn.cli.fit import one_scan
from dmri_dcnn.cli.outcome import fail_if_any
from dmri_dcnn.settings import (
    BUNDLE_MODELS,
    SCAN_MODELS,
    SplitSettings,
    Target,
    TrainSettings,
)

Settings = TypeVar("Settings", Target, TrainSettings, SplitSettings)

_MODELS = (*BUNDLE_MODELS, *SCAN_MODELS)

_training = options.together(
    options.study,
    click.option("--group", metavar="COLUMN", required=True, help="The diagnosis to predict."),
    options.names("--levels", "Only these classes. Of two, the second is the positive one."),
    options.person,
    click.option(
        "--site",
        metavar="COLUMN|none",
        help="For the site-only baseline.  [default: harmonize's, or found by name]",
    ),
    options.data,
    options.names("--bundles", "The bundles to read.  [default: all]"),
    click.option(
        "--head",
        type=click.Choice(["tangent", "invariant", "both"]),
        default=TrainSettings.head,
        help="The last layer of a bundle classifier.",
    ),
    click.option(
        "--curved",
        is_flag=True,
        help="Take means on the manifold, and not in its tangent space. Far slower.",
    ),
    click.option(
        "--balance",
        type=click.Choice(["weights", "mixup"]),
        default=TrainSettings.balance,
        help="How classes are made to count equally.",
    ),
    click.option(
        "--validation",
        type=click.FloatRange(0, 0.5),
        default=TrainSettings.validation,
        metavar="SHARE",
        help="Of the training subjects, set aside to choose a scan classifier's epoch.",
    ),
    click.option("--epochs", type=click.IntRange(1, 10**6), help="[default: the model's]"),
    click.option("--batch-size", type=click.IntRange(1), help="[default: the model's]"),
    click.option(
        "--rate",
        type=click.FloatRange(0, 10, min_open=True),
        help="The peak learning rate.  [default: the model's]",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0),
        default=TrainSettings.seed,
        help="Seed of the splits and of the training.",
    ),
    options.device,
    options.force,
)


def _take(kind: type[Settings], chosen: dict[str, Any]) -> Settings:
    taken = {field.name: chosen.pop(field.name) for field in fields(kind)}
    if any(isinstance(value, float) and math.isnan(value) for value in taken.values()):
        raise click.UsageError("nan is not a number that an option can take.")
    return kind(**taken)


def _refuse(names: Sequence[str], why: str) -> None:
    context = click.get_current_context()
    for name in names:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} {why}.")


def _train_settings(chosen: dict[str, Any]) -> TrainSettings:
    settings = _take(TrainSettings, chosen)
    if not settings.reads_bundles:
        _refuse(("data", "bundles", "head", "curved"), f"is for {' and '.join(BUNDLE_MODELS)} only")
    return settings


@click.command()
@click.option(
    "--model",
    type=click.Choice(_MODELS, case_sensitive=False),
    required=True,
    help="The first two read bundles, and the others raw scans.",
)
@click.option("--out", type=options.FOLDER, required=True, help="The folder for the model.")
@_training
@options.jobs
def train(folder: Path, **chosen: Any) -> None:
    """Train a classifier, and store it for predict.

    A run that was stopped goes on from its last checkpoint.
    """
    target, settings = _take(Target, chosen), _train_settings(chosen)
    from dmri_dcnn.io.store.study import read_study
    from dmri_dcnn.pipelines.classify import train as training
    from dmri_dcnn.pipelines.classify.performance import as_text

    metrics, source = training.train(read_study(folder), target, settings, **chosen)
    if metrics is not None:
        click.echo(as_text(metrics))
    fail_if_any(source.failures)


def _models(names: Sequence[str]) -> list[str]:
    named = [name.casefold() for name in names]
    models = [own for name in named for own in (SCAN_MODELS if name == "ablation" else [name])]
    if not models or not {*models} <= {*_MODELS}:
        raise click.UsageError(f"--model takes ablation, or some of {', '.join(_MODELS)}.")
    if len({model in BUNDLE_MODELS for model in models}) > 1:
        raise click.UsageError("Evaluate bundle classifiers and scan classifiers separately.")
    return list(dict.fromkeys(models))


@click.command()
@options.names(
    "--model",
    f"Some of {', '.join(_MODELS)}; or ablation, for all that read raw scans.",
    required=True,
)
@_training
@click.option(
    "--scheme",
    type=click.Choice(["holdout", "cv", "site"]),
    default=SplitSettings.scheme,
    help="Repeated hold-out, cross-validation, or leave one site out.",
)
@click.option(
    "--repeats",
    type=click.IntRange(1, 1000),
    help="Rounds of the scheme, each with its own seed.  [default: 5 for holdout, else 1]",
)
@click.option(
    "--test-share",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=SplitSettings.test_share,
    metavar="SHARE",
    help="Of the subjects, in each hold-out.",
)
@click.option(
    "--folds", type=click.IntRange(2), default=SplitSettings.folds, help="Of a cross-validation."
)
@click.option(
    "--shuffle-labels", is_flag=True, help="A control: deal the labels anew within each site."
)
@options.results
@options.parallel
def evaluate(folder: Path, **chosen: Any) -> None:
    """Measure how well classifiers predict the diagnosis of people they have not seen.

    Brackets hold 95% intervals. Baselines get the same splits.
    """
    models = _models(chosen["model"])
    chosen["model"] = models[0]
    target, settings = _take(Target, chosen), _train_settings(chosen)
    scheme = _take(SplitSettings, chosen)
    for option, own in (("test_share", "holdout"), ("folds", "cv")):
        if scheme.scheme != own:
            _refuse([option], f"is for --scheme {own} only")
    from dmri_dcnn.io.store.study import read_study
    from dmri_dcnn.pipelines.classify import evaluate as testing
    from dmri_dcnn.pipelines.classify.performance import as_text

    study = read_study(folder)
    metrics, source = testing.evaluate(study, target, models, settings, scheme, **chosen)
    click.echo(as_text(metrics))
    fail_if_any(source.failures)


@click.command()
@click.argument("path", metavar="MODEL", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="The table."
)
@options.study_or_scan
@click.option("--site", metavar="NAME", help="Its site, if the model harmonises.")
@click.option("--transform", type=options.FILE, help="Its registration, if the model's were given.")
@click.option("--id", "name", help="Its participant_id.  [default: from the name of --dwi]")
@options.device
@options.parallel
def predict(
    path: Path,
    out: Path,
    folder: Path,
    site: str | None,
    transform: Path | None,
    name: str | None,
    device: str,
    jobs: int | None,
    **scan: Any,
) -> None:
    """Classify every scan of a study, or one raw scan, with a model from train.

    The probabilities take the classes to be equally common.
    """
    files = one_scan(**scan)
    if not files and (site or transform or name):
        raise click.UsageError("--site, --transform and --id describe the scan of --dwi.")
    from dmri_dcnn.io.store.study import SETTINGS, read_study
    from dmri_dcnn.pipelines.classify import predict as applying

    model = applying.load_model(path)
    if files:
        name = name or files.dwi.name.removesuffix(".gz").removesuffix(".nii")
        found = applying.predict_scan(model, applying.NewScan(files, site, transform), name, device)
        inputs = files.paths
    else:
        study = read_study(folder)
        found = applying.predict_study(model, study, device, jobs)
        inputs = {"participants": study.participants, "source": study.source}
        inputs["study"] = study.folder / SETTINGS
    applying.write_predictions(out, model, found, inputs)
    click.echo(found.table.to_string(index=False, na_rep="n/a", float_format="{:.3f}".format))
    fail_if_any(found.failures)


COMMANDS = [train, evaluate, predict]

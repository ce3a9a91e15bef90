"""The ``train``, ``evaluate`` and ``predict`` commands."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from dmri_dcnn.cli import options
from dmri_dcnn.cli.fit import one_scan
from dmri_dcnn.cli.outcome import fail_if_any, say
from dmri_dcnn.settings import (
    BUNDLE_MODELS,
    SCAN_MODELS,
    SplitSettings,
    Target,
    TrainSettings,
    take,
)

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
    options.measures,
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


def _refuse(names: Sequence[str], why: str) -> None:
    context = click.get_current_context()
    for name in names:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} {why}.")


def _train_settings(chosen: dict[str, Any]) -> TrainSettings:
    if any(isinstance(value, float) and math.isnan(value) for value in chosen.values()):
        raise click.UsageError("nan is not a number that an option can take.")
    settings = take(TrainSettings, chosen)
    if not settings.reads_bundles:
        _refuse(
            ("data", "measures", "bundles", "head", "curved"),
            f"is for {' and '.join(BUNDLE_MODELS)} only",
        )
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
def train(**chosen: Any) -> None:
    """Train a classifier, and store it for predict.

    A run that was stopped goes on from its last checkpoint.
    """
    target, settings = take(Target, chosen), _train_settings(chosen)
    from dmri_dcnn.pipelines.classify import train as training
    from dmri_dcnn.pipelines.classify.performance import as_text

    study = options.workspace(chosen)
    metrics, dataset = training.train(study, target, settings, **chosen)
    if metrics is not None:
        say(as_text(metrics))
    fail_if_any(dataset.failures)


def _models(names: Sequence[str]) -> list[str]:
    named = [name.casefold() for name in names]
    models = [model for name in named for model in (SCAN_MODELS if name == "ablation" else [name])]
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
def evaluate(**chosen: Any) -> None:
    """Measure how well classifiers predict the diagnosis of people they have not seen.

    Brackets hold 95% intervals. Baselines get the same splits.
    """
    models = _models(chosen["model"])
    chosen["model"] = models[0]
    target, settings = take(Target, chosen), _train_settings(chosen)
    scheme = take(SplitSettings, chosen)
    for option, its_scheme in (("test_share", "holdout"), ("folds", "cv")):
        if scheme.scheme != its_scheme:
            _refuse([option], f"is for --scheme {its_scheme} only")
    from dmri_dcnn.pipelines.classify import evaluate as testing
    from dmri_dcnn.pipelines.classify.performance import as_text

    study = options.workspace(chosen)
    metrics, dataset = testing.evaluate(study, target, models, settings, scheme, **chosen)
    say(as_text(metrics))
    fail_if_any(dataset.failures)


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
    path: Path, out: Path, site: str, transform: Path, name: str, device: str, **chosen: Any
) -> None:
    """Classify every scan of a study, or one raw scan, with a model from train.

    The probabilities take the classes to be equally common.
    """
    files = one_scan(chosen, with_out=False)
    if not files and (site or transform or name):
        raise click.UsageError("--site, --transform and --id describe the scan of --dwi.")
    from dmri_dcnn.io.store.study import SETTINGS
    from dmri_dcnn.pipelines.classify import predict as applying

    model = applying.load_model(path)
    if files:
        name = name or files.dwi.name.removesuffix(".gz").removesuffix(".nii")
        predictions = applying.predict_scan(
            model, applying.NewScan(files, site, transform), name, device
        )
        inputs = files.paths
    else:
        study = options.workspace(chosen)
        predictions = applying.predict_study(model, study, device)
        inputs = {"participants": study.participants, "source": study.source}
        inputs["study"] = study.folder / SETTINGS
    applying.write_predictions(out, model, predictions, inputs)
    say(predictions.table.to_string(index=False, na_rep="n/a", float_format="{:.3f}".format))
    fail_if_any(predictions.failures)


COMMANDS = [train, evaluate, predict]

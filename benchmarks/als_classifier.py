"""Predict ALS from all bundles, trained on half the cohort, beside logistic regression."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import timed


def ridge(nodes: Path, predictions: pd.DataFrame, truth: pd.Series) -> pd.Series:
    """Plain logistic regression on the table's own FA and MD, on the same splits."""
    table = pd.read_csv(nodes).pivot(index="subjectID", columns=["tractID", "nodeID"])[["fa", "md"]]
    scores = {}
    for number, tested in predictions.groupby("round")["participant_id"].unique().items():
        model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression())
        model.fit(table.drop(tested).to_numpy(), truth[table.index.drop(tested)])
        margins = model.decision_function(table.loc[tested].to_numpy())
        scores[number] = roc_auc_score(truth[tested], margins)
    return pd.Series(scores)


def aucs(out: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    predictions = pd.read_csv(out / "predictions.tsv", sep="\t")
    scores = predictions.groupby(["round", "model"]).apply(
        lambda rows: roc_auc_score(rows["true"] == "ALS", rows["prob_ALS"])
    )
    return scores.unstack(), predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=Path, help="the ALS cohort's nodes.csv; see examples/als.sh")
    parser.add_argument("--models", default="dcnn,spd-sru")
    parser.add_argument("--jobs", default=2)
    options = parser.parse_args()
    people = options.nodes.with_name("subjects.csv")
    truth = pd.read_csv(people, index_col="subjectID")["class"] == "ALS"
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out"
        timed("init", scratch, "--profiles", options.nodes, "--participants", people)
        common = "--study", scratch, "--group", "class", "--out", out, "--jobs", options.jobs
        evaluate = "evaluate", *common, "--test-share", 0.5
        timed(*evaluate, "--model", options.models, "--repeats", 20)
        print(
            (out / "metrics.tsv").read_text(), *(out / "contributions.tsv").open().readlines()[:4]
        )
        scores, predictions = aucs(out)
        scores["plain logistic"] = ridge(options.nodes, predictions, truth)
        print(scores.agg(["mean", "std"]).round(3).to_string(), flush=True)
        shuffled = []
        for seed in range(10):
            timed(*evaluate, "--model", "dcnn", "--repeats", 1, "--shuffle-labels", "--seed", seed)
            shuffled.append(aucs(out)[0]["dcnn"].mean())
        print(f"Shuffled labels: {np.mean(shuffled):.3f} ± {np.std(shuffled, ddof=1):.3f}")
        seconds, gigabytes = timed("train", *common, "--model", "dcnn")
        print(f"train: {seconds:.1f} s, {gigabytes:.1f} GB")


if __name__ == "__main__":
    main()

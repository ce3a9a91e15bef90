"""False-positive rates on cohorts drawn from real profiles, where the groups do not differ."""

from functools import partial

import numpy as np

from benchmarks.cohorts import as_table, long_table, odf_sequences, subject_names
from benchmarks.conventional import freedman_lane
from benchmarks.planted import NO_EFFECT, Effect, plant, read_profiles, read_table
from benchmarks.rates import arguments, show_rejections
from dmri_dcnn import permutation_test
from dmri_dcnn.diffusion.odfs import directions
from dmri_dcnn.diffusion.scalars import anisotropy

DEFAULTS = {"permutations": 399}
FLAT = DEFAULTS | {"geometry": "log-euclidean"}
REFIT = FLAT | {"method": "refit", "permutations": 99, "steps": 20}
NUISANCE = Effect(("rd", "tilt"), 0.3, 0.1)
"""What one standard deviation of age, or a site, does: about one standard deviation."""


def _tensors(path, rng, subjects, dose=None, spread=None):
    """Independent subjects: real profiles drawn with replacement, each with its own directions."""
    # Every sixth node keeps a thousand cohorts affordable.
    real = read_profiles(path)[rng.integers(len(read_profiles(path)))][:, 2::6]
    drawn = real[rng.integers(len(real), size=subjects)]
    if spread is not None:
        drawn = real.mean(0) + spread[:, None, None] * (drawn - real.mean(0))
    effect, dose = (NO_EFFECT, np.zeros(subjects)) if dose is None else (NUISANCE, dose)
    return plant(drawn, dose, effect, rng, spread)[0]


def _test(rng, profiles, columns, settings=DEFAULTS, **spec):
    profiles = {"a": profiles} if isinstance(profiles, np.ndarray) else profiles
    seed = rng.integers(2**31)
    results = permutation_test(
        profiles, as_table(columns), group="x", seed=seed, **settings, **spec
    )
    row = results.pvalues.iloc[0][["p", "p_dcnn", "p_profile", "p_fa"]].to_dict()
    row["any node"] = results.nodes["p_fwe"].min()
    return row | (
        {"any bundle": results.pvalues["p_fwe"].min()} if len(results.pvalues) > 1 else {}
    )


def groups(path, rng, *, sizes, wider=1.0, settings=DEFAULTS):
    x = np.repeat(np.arange(len(sizes)), sizes)
    return _test(rng, _tensors(path, rng, len(x), spread=np.where(x, 1, wider)), {"x": x}, settings)


def confounded(path, rng, *, settings=DEFAULTS, continuous=False):
    """Age differs by one standard deviation between the groups; sex and site do nothing."""
    x = rng.normal(0, 0.5, 48) if continuous else np.repeat([1, 0], [18, 30])
    age = rng.normal(size=48) + x
    tensors = _tensors(path, rng, 48, dose=age - age.mean())
    columns = {"x": x, "age": age, "sex": rng.choice([*"FM"], 48), "site": rng.choice([*"AB"], 48)}
    points = odf_sequences(tensors, directions()) if settings.get("data") == "odf" else tensors
    row = _test(rng, points, columns, settings, covariates=("age", "sex", "site"))
    nuisance = np.column_stack([np.ones(48), age, columns["sex"] == "F", columns["site"] == "A"])
    mean_fa = anisotropy(tensors).mean(1)
    return row | {"Freedman-Lane on FA": freedman_lane(mean_fa, x, nuisance, rng)}


def sites(path, rng):
    """Sites differ in their share of patients, in their mean and in their spread."""
    site = np.repeat([1, 2, 3], 16)
    x = np.concatenate([np.arange(16) < patients for patients in (3, 8, 12)])
    tensors = _tensors(path, rng, 48, dose=site - 2, spread=np.array([0, 0.8, 1, 1.3])[site])
    return _test(rng, tensors, {"x": x, "site": site}, blocks="site")


def missing(path, rng):
    """Three bundles that share a subject effect; each is missing in 30% against 10%."""
    x, shared = np.repeat([0, 1], 22), rng.normal(size=44)
    bundles = {}
    for name in "abc":
        present = rng.random(44) > np.where(x, 0.3, 0.1)
        bundles[name] = _tensors(path, rng, 44, dose=shared)
        bundles[name][~present] = np.nan
    return _test(rng, bundles, {"x": x})


def repeated(path, rng, *, paired):
    """Scans of one person share most of their variation. Unpaired, patients have more scans."""
    person = np.repeat(np.arange(24), 2 if paired else [1, 2] * 6 + [2, 3] * 6)
    x = np.tile([0, 1], 24) if paired else person >= 12
    tensors = _tensors(path, rng, len(person), dose=2 * rng.normal(size=24)[person])
    return _test(rng, tensors, {"x": x, "person": person}, FLAT, person="person")


def visits(path, rng):
    """Four visits each. Everyone has a trend of their own, and the trends average to nothing."""
    person, time = np.repeat(np.arange(12), 4), np.tile([-1, -0.3, 0.3, 1], 12)
    level, slope = rng.normal(size=(2, 12))[:, person]
    tensors = _tensors(path, rng, 48, dose=level + slope * time)
    columns = {"x": time, "person": person}
    return _test(rng, tensors, columns, FLAT, person="person", continuous=("x",))


def rare_sites(path, rng):
    """One large site, and five with one patient and one control each, as a covariate."""
    x, site = np.arange(40) % 2, np.maximum(np.arange(40) // 2 - 14, 0)
    return _test(rng, _tensors(path, rng, 40), {"x": x, "site": site}, FLAT, covariates=("site",))


def noisier(path, rng, *, level=0.0):
    """A table of six bundles, where 30 of 60 people have 2.5% of noise added at every node.

    ``level`` raises their RD in the bundle that is tested, which is then a real finding.
    """
    values, x = read_table(path), np.arange(60) % 2
    people, bundles = rng.integers(len(values), size=60), rng.permutation(values.shape[1])[:6]
    drawn = values[people][:, bundles, ::2]
    drawn = drawn * np.exp(0.025 * x[:, None, None, None] * rng.normal(size=drawn.shape))
    drawn[:, 0, :, 1] *= np.exp(level * x[:, None])
    by_name = dict(zip("abcdef", drawn.swapaxes(0, 1), strict=True))
    profiles = long_table(subject_names(60), by_name, ["ad", "rd"])
    return _test(rng, profiles, {"x": x}, bundles=["a"])


SCENARIOS = {
    "balanced": partial(groups, sizes=(22, 22)),
    "29 v 167": partial(groups, sizes=(29, 167)),
    "29 v 167, wider": partial(groups, sizes=(29, 167), wider=1.5),
    "age": confounded,
    "sites": sites,
    "missing": missing,
    "10 v 40, wider": partial(groups, sizes=(10, 40), wider=1.5, settings=FLAT),
    "three groups, wider": partial(groups, sizes=(12, 24, 24), wider=1.5, settings=FLAT),
    "age, continuous": partial(confounded, settings=FLAT, continuous=True),
    "age, refit": partial(confounded, settings=REFIT),
    "age, ODFs": partial(confounded, settings=DEFAULTS | {"data": "odf"}),
    "rare sites": rare_sites,
    "visits": visits,
    "paired": partial(repeated, paired=True),
    "repeated": partial(repeated, paired=False),
    "noisier": noisier,
    "noisier, with 5% more RD": partial(noisier, level=0.05),
}


if __name__ == "__main__":
    show_rejections(SCENARIOS, arguments(__doc__, sets=1000))

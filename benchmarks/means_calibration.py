"""Do the limits of marginal means cover, and do adjusted contrasts keep their error rate?

    python benchmarks/means_calibration.py [draws]

Each study has 30 tasks in three arms of 15, 9 and 6, and a factor of four uneven levels within tasks. Neither has an
effect, so every contrast that passes at 5% is false, and every true mean is the same.
"""

import sys
import warnings

import numpy as np
import pandas as pd

import metareg as mr

ARMS = np.repeat(list("abc"), [15, 9, 6])


def study(seed, sizes=(8, 8), tails=False, uneven=False, slopes=False, binary=False):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(30), random.integers(sizes[0], sizes[1] + 1, 30))
    f, x = random.choice(4, len(g), p=[0.4, 0.3, 0.2, 0.1]), random.normal(size=len(g))
    x -= x.mean()
    link = 0.5 * x + random.normal(size=30)[g] + slopes * random.normal(size=(30, 4))[g, f]
    noise = random.standard_t(3, len(g)) if tails else random.normal(size=len(g))
    noise = noise * np.exp(0.7 * uneven * random.normal(size=30))[g]
    y = link + random.logistic(size=len(g)) > 0 if binary else link + noise
    return pd.DataFrame({"g": g, "arm": ARMS[g], "f": np.array(list("pqrs"))[f], "x": x, "y": y})


DESIGNS = {
    "8 rows a task": {},
    "2 to 30 rows, t3 noise": {"sizes": (2, 30), "tails": True},
    "2 to 30 rows, noise that differs by task": {"sizes": (2, 30), "uneven": True},
    "2 to 30 rows, the factor's effect varies by task": {"sizes": (2, 30), "slopes": True},
    "Binary, 10 to 30 rows": {"sizes": (10, 30), "binary": True},
}
FORMULA = "y ~ arm + f + x + (1 | g)"
FITS = {
    "`fit_mixed`": lambda data, family: mr.fit_mixed(FORMULA, data, family=family),
    '`fit_mixed`, `errors="task"`': lambda data, family: mr.fit_mixed(FORMULA, data, family=family, errors="task"),
    "`fit_meta`, factors kept": lambda data, family: mr.fit_meta(
        "y ~ f + x" + " + arm" * (family != "gaussian"), data, "g", keep=".", family=family
    ),
}


def outcomes(fit):
    means = fit.means("f", type="link")
    found = {
        "Means covered": means.tidy().eval("lower < 0 < upper").mean(),
        "Within tasks, Tukey": means.contrasts().tidy().p_value.min() < 0.05,
        "Within tasks, Dunnett": means.contrasts("control").tidy().p_value.min() < 0.05,
    }
    if any(name.startswith("arm") for name in fit.support):
        found["Between tasks, Tukey"] = fit.means("arm").contrasts().tidy().p_value.min() < 0.05
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore", mr.MetaregWarning)
    draws = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    for design, options in DESIGNS.items():
        family = "binomial" if "binary" in options else "gaussian"
        for name, fit_to in FITS.items():
            shares = pd.DataFrame([outcomes(fit_to(study(seed, **options), family)) for seed in range(draws)]).mean()
            print(f"| {design} | {name} |", " | ".join(f"{share:.3f}" for share in shares), "|", flush=True)

"""Times GPBoost for speed_glmm.py: python glmm.py CSV FAMILY SLOPE. It prints the seconds and the log-likelihood.

The file has the response, the task and the predictors. A further argument gives another number of groupings.
It is given arrays, where the others start from a formula, and is not asked for standard errors.
"""

import sys
import time

import gpboost
import numpy as np

path, family, slope = sys.argv[1], sys.argv[2], sys.argv[3] == "1"
table = np.loadtxt(path, delimiter=",", skiprows=1)
first = 1 + int(sys.argv[4]) if len(sys.argv) > 4 else 2
y, tasks, X = table[:, 0].copy(), table[:, 1:first].astype(int), np.c_[np.ones(len(table)), table[:, first:]]
slopes = {"group_rand_coef_data": X[:, 1:2], "ind_effect_group_rand_coef": [1]} if slope else {}
likelihood = "bernoulli_logit" if family == "binomial" else family
times = []
while len(times) < 7 and sum(times) < 5:
    start = time.process_time()
    model = gpboost.GPModel(group_data=tasks, likelihood=likelihood, num_parallel_threads=1, **slopes)
    model.fit(y=y, X=X)
    times.append(time.process_time() - start)
print(min(times), -model.get_current_neg_log_likelihood())

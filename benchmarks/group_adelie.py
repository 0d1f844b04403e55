"""Times adelie for speed_group.py, in adelie's own environment: group_adelie.py PROBLEM.npz TOL RESULT.npz"""

import sys
import time

import adelie
import numpy as np
import scipy.sparse


def main() -> None:
    problem, tol, result = sys.argv[1:]
    X, y, tasks, lams = (np.load(problem)[name] for name in ("X", "y", "tasks", "lams"))
    (n, p), n_tasks = X.shape, tasks.max() + 1
    columns = np.arange(p) * n_tasks + tasks[:, None]
    design = scipy.sparse.csr_matrix((X.ravel(), columns.ravel(), np.arange(n + 1) * p)).tocsc()
    times = []
    for _ in range(5):  # building the sparse design is not counted
        start = time.process_time()
        state = adelie.grpnet(
            adelie.matrix.sparse(design),
            adelie.glm.gaussian(y),
            groups=np.arange(p) * n_tasks,
            penalty=np.ones(p),
            lmda_path=lams,
            tol=float(tol),
            intercept=False,
            early_exit=False,
            progress_bar=False,
        )
        times.append(time.process_time() - start)
    np.savez(result, seconds=min(times), path=state.betas.toarray().reshape(len(lams), p, n_tasks))


if __name__ == "__main__":
    main()

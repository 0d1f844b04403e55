"""What ``fit_meta``, ``fit_each`` and ``infer`` say of themselves."""

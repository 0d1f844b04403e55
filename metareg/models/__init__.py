"""For each model a Spec, and ``solve(design, spec)``. No words and no files."""

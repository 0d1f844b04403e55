"""What the known tasks are like: their kinds, and the prior that they give a new task."""

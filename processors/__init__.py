"""The pipeline, its batch steps, and the Faust worker that drives it."""

"""One family of formulas, and the search for the one that a model follows."""

"""Hidden Markov machines: their filter, the fit of one to a model, and how many states it needs."""

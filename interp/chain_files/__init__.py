"""Reading users' transition matrices and sequences."""

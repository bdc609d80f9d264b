"""The papers' claims, each with the runs that test it and the rule that judges it."""

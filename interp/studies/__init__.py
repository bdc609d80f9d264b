"""Studies made with the suite: the papers' claims, and the calibration of the probes."""

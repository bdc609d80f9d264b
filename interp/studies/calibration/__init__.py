"""Checking the probes on models whose answers are known."""

from interp.studies.calibration.running import print_calibration
from interp.studies.calibration.verdicts import print_zoo

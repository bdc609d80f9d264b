"""Checking the probes on models whose answers are known."""

from interp.calibration.running import print_calibration
from interp.calibration.verdicts import print_zoo

__all__ = ["print_calibration", "print_zoo"]

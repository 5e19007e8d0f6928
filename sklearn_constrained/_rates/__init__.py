"""Make rates hold on new data, by moving the decisions of any classifier."""

from ._calibration import Scored, calibrate_rates

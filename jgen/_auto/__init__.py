"""`fit_auto`: which families suit which data. The mathematics is all in them and in `_calibration`."""

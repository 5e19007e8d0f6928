"""Rates over the data set, such as a recall or a gap between groups."""

"""`mxkeel compare`: whether a model gives the same answers here as on the stock library."""

"""Turn logic into circuits, cuts and integer programs."""

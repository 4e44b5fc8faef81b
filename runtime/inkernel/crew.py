"""`rlm.crew`."""

CREW = object()

"""A kernel as its owner sees it: starting, running, watching and ending the process."""

"""One agent: its log, its turn loop and the services behind its `rlm`."""

"""`shoal eval`: tasks with known answers, put to a plain model call and to Shoal."""

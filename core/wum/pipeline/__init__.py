"""From stored hits to a stored run. Start at `run.run_pipeline`."""

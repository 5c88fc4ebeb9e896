"""The stages that gpu_runs.py runs."""

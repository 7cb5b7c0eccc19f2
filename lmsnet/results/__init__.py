"""What a method did, whether measured, simulated or predicted, and the run folder that keeps it."""

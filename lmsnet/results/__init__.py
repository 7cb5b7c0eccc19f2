"""What a method did, whether measured, simulated or predicted, as curves, summaries, tables and sentences."""

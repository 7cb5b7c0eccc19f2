"""A live sensor: its lines, their times, its samples, its forecasts and its health."""

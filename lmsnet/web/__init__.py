"""The live page: what it shows, where that comes from, and its server. Sensors never import it."""

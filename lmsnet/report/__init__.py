"""report.html, and its figures as SVG, PDF and CSV."""

"""Makes and opens the folders in which runs and single nodes keep their files."""

"""The commands' work, shared by the command line and the Python API."""

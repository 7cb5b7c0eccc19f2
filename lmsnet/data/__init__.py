"""Reads recordings as people save them, and lays them on one time grid."""

"""Users' own classes: how they are loaded, and held to the interfaces."""

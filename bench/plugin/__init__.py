"""The plugin API: what is registered, through which hooks, and how it is found."""

"""The HTML page that `bench report` writes."""

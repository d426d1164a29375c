"""The published site: conclusions drawn here, and shown by the scripts in static/."""
